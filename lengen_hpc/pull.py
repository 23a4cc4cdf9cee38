"""The entry point of `python -m lengen_hpc.pull`."""

from lengen_hpc.cli.maintenance import Pull

if __name__ == "__main__":
    raise SystemExit(Pull().main())
