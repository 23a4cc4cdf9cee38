"""Records `overriding/`: sweeps of subclasses whose fields the release ignored.

Run it with 5682e358d4b02817855122e5d3d53dfbb6cbb786 first on PYTHONPATH.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from edited_sweeps import keep
from pinning import read_json, write_json, write_spec

from lengen_hpc import api

OVERRIDING = Path(__file__).parent / "overriding"
STUDIES = """import os

from lengen_hpc.studies.addition.params import AdditionParams
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy


class FittingParams(AdditionParams):
    dropout: float = 0.1
    regime: str = "fixed"


class Fitting(AdditionStudy):
    params_class = FittingParams

    def figures(self, runs):
        return ()


class ClashingParams(SortingParams):
    model: str = "big"
    qk_norm: bool = True
    precision: int = 3


class Clashing(SortingStudy):
    params_class = ClashingParams

    def figures(self, runs):
        return ()

    def recipe(self, params, workspace):
        from lengen_hpc.studies.sorting.run import SortingRecipe

        def sharpen(module, inputs, logits):
            if "FAIL" in os.environ and len(list(workspace.folder.glob("resume_*"))) > 1:
                raise RuntimeError("it fails halfway")
            return params.precision * logits

        class Recipe(SortingRecipe):
            def build_model(self):
                model = super().build_model()
                model.register_forward_hook(sharpen)
                return model

        return Recipe(params, workspace)
"""
TINY = {"n_embd": 4, "n_heads": 1, "batch_size": 5, "max_iters": 7, "lr": 0.1, "eval_samples": 3}
SPECS = {
    "fitting": {
        "study": "mine:Fitting",
        "params": TINY
        | {"n_layers": 1, "mlp_ratio": 1, "position": "none", "index_hints": False}
        | {"train_max_digits": 2, "test_max_digits": 2},
        "grid": {"dropout": [0.1], "regime": ["fixed"]},
        "include": [{"dropout": 0, "regime": "mix"}],
    },
    "clashing": {
        "study": "mine:Clashing",
        "params": TINY
        | {"vocab_n": 5, "train_max_k": 3, "test_min_k": 4, "test_max_k": 4, "use_mlp": False}
        | {"position": "rope", "randomize_positions": True, "save_every_seconds": 0},
        "grid": {"n_layers": [1, 2]},
    },
}


def submit(name, *words, **environment):
    command = [sys.executable, "-m", "lengen_hpc", "submit", f"{name}.yaml", "--local", *words]
    subprocess.run(command, env=os.environ | environment, check=not environment)


def record():
    Path("mine.py").write_text(STUDIES)
    for name, spec in SPECS.items():
        write_spec(name, spec)
    submit("fitting")
    submit("clashing", "--where", "n_layers=1")
    submit("clashing", FAIL="1")
    submit("clashing", "--root", undisturbed := tempfile.mkdtemp())
    (result,) = Path(undisturbed).rglob("task_0001/result.json")
    expected = {
        name: [each.task.params.identity() for each in api.status(name).statuses] for name in SPECS
    }
    keep(Path.cwd(), OVERRIDING)
    write_json(
        OVERRIDING / "expected.json", expected | {"loss": read_json(result)["metrics"]["loss"]}
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record()
