"""The entry point of `python -m lengen_hpc.init`."""

from lengen_hpc.cli.maintenance import Init

if __name__ == "__main__":
    raise SystemExit(Init().main())
