"""The entry point of `python -m lengen_hpc.plot`."""

from lengen_hpc.cli.analysis import Plot

if __name__ == "__main__":
    raise SystemExit(Plot().main())
