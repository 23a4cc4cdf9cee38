"""The entry point of `python -m lengen_hpc.list`."""

from lengen_hpc.cli.queries import List

if __name__ == "__main__":
    raise SystemExit(List().main())
