"""The entry point of `python -m lengen_hpc.status`."""

from lengen_hpc.cli.queries import Status

if __name__ == "__main__":
    raise SystemExit(Status().main())
