"""The entry point of `python -m lengen_hpc.doctor`."""

from lengen_hpc.cli.maintenance import Doctor

if __name__ == "__main__":
    raise SystemExit(Doctor().main())
