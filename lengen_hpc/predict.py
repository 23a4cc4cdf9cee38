"""The entry point of `python -m lengen_hpc.predict`."""

from lengen_hpc.cli.prediction import Predict

if __name__ == "__main__":
    raise SystemExit(Predict().main())
