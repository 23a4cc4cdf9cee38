"""The entry point of `python -m lengen_hpc.logs`."""

from lengen_hpc.cli.queries import Logs

if __name__ == "__main__":
    raise SystemExit(Logs().main())
