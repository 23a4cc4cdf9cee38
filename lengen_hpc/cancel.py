"""The entry point of `python -m lengen_hpc.cancel`."""

from lengen_hpc.cli.jobs import Cancel

if __name__ == "__main__":
    raise SystemExit(Cancel().main())
