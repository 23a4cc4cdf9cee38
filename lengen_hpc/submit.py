"""The entry point of `python -m lengen_hpc.submit`."""

from lengen_hpc.cli.jobs import Submit

if __name__ == "__main__":
    raise SystemExit(Submit().main())
