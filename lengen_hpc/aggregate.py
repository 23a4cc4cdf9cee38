"""The entry point of `python -m lengen_hpc.aggregate`."""

from lengen_hpc.cli.maintenance import Aggregate

if __name__ == "__main__":
    raise SystemExit(Aggregate().main())
