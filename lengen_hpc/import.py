"""The entry point of `python -m lengen_hpc.import`."""

from lengen_hpc.cli.jobs import Import

if __name__ == "__main__":
    raise SystemExit(Import().main())
