"""The entry point of `python -m lengen_hpc.compare`."""

from lengen_hpc.cli.analysis import Compare

if __name__ == "__main__":
    raise SystemExit(Compare().main())
