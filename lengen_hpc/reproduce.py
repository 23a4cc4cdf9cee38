"""The entry point of `python -m lengen_hpc.reproduce`."""

from lengen_hpc.cli.paper import Reproduce

if __name__ == "__main__":
    raise SystemExit(Reproduce().main())
