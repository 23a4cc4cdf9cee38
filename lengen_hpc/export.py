"""The entry point of `python -m lengen_hpc.export`."""

from lengen_hpc.cli.paper import Export

if __name__ == "__main__":
    raise SystemExit(Export().main())
