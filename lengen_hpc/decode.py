"""The entry point of `python -m lengen_hpc.decode`."""

from lengen_hpc.cli.queries import Decode

if __name__ == "__main__":
    raise SystemExit(Decode().main())
