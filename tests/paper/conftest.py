import pytest

TRAIN = """
    import argparse, json, pathlib, random, time

    parser = argparse.ArgumentParser()
    for name in ("lr", "seed", "out", "start", "token", "note"):
        parser.add_argument(f"--{name}")
    args = parser.parse_args()
    random.seed(args.seed)
    weight = float(pathlib.Path(args.start, "model.pt").read_text()) if args.start else 0
    weight += float(args.lr) * json.load(open("config.json"))["scale"] + random.random()
    pathlib.Path(args.out, "model.pt").write_text(str(weight))
    pathlib.Path(args.out, "predictions.txt").write_text("kept")
    print("loss", weight, "train_time", time.time())
"""
SPEC = """\
command: python train.py --out {dir} {args}
grid:
  lr: [1, 2]
  seed: [1]
stages:
  - {start: "{previous}"}
metrics: {loss: loss, train_time: train_time}
"""


@pytest.fixture
def script(project):
    """The project, with a script of two stages and its spec `run.yaml`, not yet submitted."""
    project.write("train.py", TRAIN)
    project.write("config.json", '{"scale": 10}')
    project.write("run.yaml", SPEC)
    return project
