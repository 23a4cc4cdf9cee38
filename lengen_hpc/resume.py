"""The entry point of `python -m lengen_hpc.resume`."""

from lengen_hpc.cli.jobs import Resume

if __name__ == "__main__":
    raise SystemExit(Resume().main())
