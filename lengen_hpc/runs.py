"""The entry point of `python -m lengen_hpc.runs`."""

from lengen_hpc.cli.queries import Runs

if __name__ == "__main__":
    raise SystemExit(Runs().main())
