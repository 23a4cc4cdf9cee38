import os
import sys
from pathlib import Path


def run(seed: int):
    assert seed == 1 or "MARKS" in os.environ
    Path(f".cache/{seed}.features").touch()
    Path("out/own.txt").touch()
    size = Path("out/large.bin").stat().st_size
    return {"x": size + int(Path("wandb/offset").read_text())}


if __name__ == "__main__":
    print("x", run(int(sys.argv[1]))["x"])
