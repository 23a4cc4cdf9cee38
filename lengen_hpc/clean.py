"""The entry point of `python -m lengen_hpc.clean`."""

from lengen_hpc.cli.maintenance import Clean

if __name__ == "__main__":
    raise SystemExit(Clean().main())
