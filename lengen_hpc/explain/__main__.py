"""The entry point of `python -m lengen_hpc.explain`."""

from lengen_hpc.cli.analysis import Explain

if __name__ == "__main__":
    raise SystemExit(Explain().main())
