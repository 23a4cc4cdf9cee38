"""Time a training step and the scoring of each method: built-in ones, and a user's own.

    python benchmarks/methods.py [--rounds N] [--methods cope ...] [--work step] [--against FOLDER]

The settings are the algorithmic study's defaults on `sort`. "scoring" is a task's final scoring, at
every length, with `--samples` samples each. A user's copy of an encoding is timed against the
built-in one, and `coupled` against `learned`, on `repeat_copy`. Any other method is timed against
its plain path, which is an eager torch loop over padded batches.

With `--against`, the baseline is instead the code of another checkout, which shows
what a change has done. `harness/racing.py` says how steps are timed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from harness.racing import Contender, print_table, race

OWN = "harness.own_ideas"
ENCODINGS = ("learned", "alibi", "rope", "stick_breaking", "forgetting", "cope")
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"position": name} for name in ENCODINGS},
    "own_alibi": {"position": f"{OWN}:OwnAlibi"},
    "own_rope": {"position": f"{OWN}:OwnRope"},
    "coupled": {"position": "coupled", "problem": "repeat_copy"},
    "lstm": {"model": "lstm"},
    "deltanet": {"model": "deltanet"},
    "own_model_64": {"model": f"{OWN}:Encoder", "model.width": 64},
    "own_model_256": {"model": f"{OWN}:Encoder", "model.width": 256},
}
TWINS = {"own_alibi": "alibi", "own_rope": "rope", "coupled": "learned"}


def build_work(work: str, checkout: str | None = None, **settings: Any) -> Callable[[], object]:
    """Return a function that takes one training step, or scores the model once."""
    if checkout:
        sys.path.insert(0, checkout)
    # Imported here, so that they come from that checkout.
    from harness.recipe_step import recipe_step

    from lengen_hpc.studies.algorithmic.study import AlgorithmicStudy
    from lengen_hpc.sweep.components import with_components
    from lengen_hpc.training.loop_study import LoadingWorkspace

    values: dict[str, Any] = {"problem": "sort", "device": "cpu", **settings}
    study = AlgorithmicStudy()
    study.params_class = with_components(study.params_class, [values])
    params = study.pin(study.params_class(**values))
    if work == "step":
        return recipe_step(study, params)
    recipe = study.recipe(params, LoadingWorkspace(Path()))
    return partial(recipe.evaluate, recipe.seeded_model().eval(), is_final=True)


def contenders(method: str, work: str, options: argparse.Namespace) -> dict[str, Contender]:
    """Return the baseline and the default path of one method."""
    sizes = {"train_max_length": options.longest, "eval_samples": options.samples}
    arguments = {"work": work, **sizes, **METHODS[method]}
    name, changes = "plain", dict[str, Any](fast_path="off")
    if options.against:
        name, changes = options.against.name, {"checkout": str(options.against)}
    elif method in TWINS:
        name, changes = TWINS[method], METHODS[TWINS[method]]
    return {
        name: Contender(build_work, arguments | changes),
        "default": Contender(build_work, arguments),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--work", nargs="+", choices=["step", "scoring"])
    parser.add_argument("--longest", type=int, default=50, help="the longest training length")
    parser.add_argument("--samples", type=int, default=200, help="test samples for each length")
    parser.add_argument("--against", type=lambda folder: Path(folder).resolve(), metavar="FOLDER")
    options = parser.parse_args()
    races = (
        (f"{method}, {work}", race(contenders(method, work, options), options.rounds))
        for work in options.work or ("step", "scoring")
        for method in options.methods
    )
    print_table("method", races)


if __name__ == "__main__":
    main()
