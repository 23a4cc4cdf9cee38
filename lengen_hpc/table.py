"""The entry point of `python -m lengen_hpc.table`."""

from lengen_hpc.cli.analysis import Table

if __name__ == "__main__":
    raise SystemExit(Table().main())
