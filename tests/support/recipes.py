"""A tiny recipe of each trained study, outside any sweep."""

from lengen_hpc.store.files import write_bytes
from lengen_hpc.sweep.components import with_components
from lengen_hpc.sweep.loader import load_study
from project import TINY_ADDITION, TINY_ALGORITHMIC, TINY_CHARLM, TINY_SORTING, VERSE
from workspaces import FinishedTask, Workspace

SETTINGS = {
    "sorting": TINY_SORTING | {"train_max_k": 3, "test_min_k": 4, "device": "cpu"},
    "addition": TINY_ADDITION | {"randomize_positions": False, "max_positions": 40},
    "charlm": TINY_CHARLM,
    "algorithmic": TINY_ALGORITHMIC,
}


def study_and_params(name, folder, study=None, **changes):
    values = SETTINGS[name] | {"max_iters": 16, "eval_samples": 4} | changes
    if name == "charlm":
        (corpus := folder.with_name("verse.txt")).write_text(VERSE)
        values["corpus"] = str(corpus)
    study = study or load_study(name)
    study.params_class = with_components(study.params_class, [values])
    return study, study.params_class(**values)


def tiny_recipe(name, folder, saved=None, previous=None, **changes):
    study, params = study_and_params(name, folder, **changes)
    params, workspace = study.pin(params), Workspace(folder, saved, previous)
    for file, content in study.prepare([params], workspace.inputs).items():
        write_bytes(workspace.inputs / file, content)
    return study.recipe(params, workspace)


def run(name, folder, saved=None, study=None, previous=None, **changes):
    study, params = study_and_params(name, folder, study, **changes)
    task = FinishedTask(study, params, folder, saved, previous)
    task.study, (task.path,) = study, folder.glob("Final_*.pt")
    return task
