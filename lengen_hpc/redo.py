"""The entry point of `python -m lengen_hpc.redo`."""

from lengen_hpc.cli.jobs import Redo

if __name__ == "__main__":
    raise SystemExit(Redo().main())
