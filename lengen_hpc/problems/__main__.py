"""The entry point of `python -m lengen_hpc.problems`."""

from lengen_hpc.cli.queries import Problems

if __name__ == "__main__":
    raise SystemExit(Problems().main())
