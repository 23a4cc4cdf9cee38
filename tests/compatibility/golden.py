"""Golden runs: small cases that show whether a change of the code has changed any result.

    python tests/compatibility/golden.py record DIR    before the change
    python tests/compatibility/golden.py compare DIR   after it; exact, so on the same machine
    python tests/compatibility/golden.py pin           rewrites golden.json, for test_golden.py

Further words choose runs by a part of their name: `sorting/fast`, `charlm`, `plan/`, `sweep/`.
The code that runs is what the interpreter imports, so another checkout's Python tests that one.
Sizes are not powers of two, since dividing by those would hide a change in the order of rounding.
The algorithmic runs in golden.json were pinned with release 0.2.0 first on PYTHONPATH.
"""

import argparse
import hashlib
import json
import re
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import torch
from pinning import (
    FUNCTION,
    HERE,
    STUDIES,
    Workspace,
    differences,
    projections,
    read_json,
    read_tables,
    working_in,
    write_json,
    write_spec,
)

import lengen_hpc
from lengen_hpc import api
from lengen_hpc.studies.algorithmic.study import AlgorithmicStudy

PINNED = HERE / "golden.json"
# The specs and sites are those beside the code that runs.
SHIPPED = Path(lengen_hpc.__file__).parents[1]
# Of one run's differences.
SHOWN = 12

TRAINED = {"n_layers": 1, "n_embd": 12, "n_heads": 2, "max_iters": 11, "lr": 0.01, "eval_every": 7}
USUAL = {
    "sorting": TRAINED
    | {"vocab_n": 11, "batch_size": 13, "train_max_k": 5, "test_min_k": 6, "test_max_k": 7}
    | {"eval_samples": 37, "fast_path": "off"},
    "addition": TRAINED
    | {"batch_size": 13, "train_max_digits": 3, "test_max_digits": 5, "hint_symbols": 9}
    | {"max_positions": 61, "fire_threshold": 7, "eval_samples": 37, "curve_samples": 11},
    "charlm": TRAINED
    | {"corpus": "verse.txt", "batch_size": 13, "train_length": 7, "test_lengths": [11, 13]}
    | {"eval_samples": 37, "curve_samples": 11},
    "rope": {"model": "./model", "documents": "verse.txt", "context": 203, "passkey_trials": 1},
    "algorithmic": TRAINED
    | {"problem": "sort", "batch_size": 13, "train_max_length": 5, "test_max_length": 11}
    | {"eval_samples": 37, "curve_samples": 11, "stop_samples": 23, "fast_path": "off"},
}
RANDOMIZED = {"randomize_positions": True}
FAST = {"fast_path": "on"}
# It overflows at once, and ends at the first look for that, after 100 steps.
DIVERGING = {"lr": 1e30, "max_iters": 103, "batch_size": 3, "eval_every": 41}
EVALUATOR = {"evaluator": "./evaluator", "short_context": 17, "short_stride": 61}
CASES = {
    "sorting/mix": {"keep_every": 5, "warmup_iters": 3},
    "sorting/fixed": {"regime": "fixed", "use_layernorm": False, "seed": 3, "eval_every": 0},
    "sorting/curriculum": {"regime": "curriculum", "curriculum_iters": 7, "use_mlp": False},
    "sorting/duplicates": {"allow_duplicates": True, "vocab_n": 5, "test_min_k": 3},
    "sorting/learned": {"position": "learned", "weight_decay": 0.1, "clip_norm": 0.3},
    "sorting/randomized": {"position": "learned", **RANDOMIZED},
    "sorting/randomized_micro": {"position": "rope", **RANDOMIZED, "micro_batch_size": 3},
    "sorting/micro": {"micro_batch_size": 5, "n_layers": 2},
    "sorting/many_samples": {"eval_samples": 523, "eval_every": 0},
    "sorting/fast_mix": FAST | {"n_layers": 2},
    "sorting/fast_fixed": FAST | {"regime": "fixed", "use_mlp": False, "n_heads": 1},
    "sorting/fast_curriculum": FAST | {"regime": "curriculum", "use_layernorm": False},
    "sorting/fast_duplicates_micro": FAST | {"allow_duplicates": True, "micro_batch_size": 5},
    # With many rows in its tables, as in real runs, the fast path takes sparse products.
    "sorting/fast_sparse": FAST | {"vocab_n": 131, "n_layers": 2},
    "sorting/fast_sparse_no_mlp": FAST | {"vocab_n": 131, "use_mlp": False},
    "sorting/fast_deep_no_mlp": FAST | {"n_layers": 3, "use_mlp": False},
    "sorting/fast_by_itself": {"fast_path": "auto", "n_embd": 22, "batch_size": 431},
    "sorting/plain_by_itself": {"fast_path": "auto"},
    "sorting/fast_with_positions": FAST | {"position": "alibi"},
    "sorting/diverging": DIVERGING,
    "addition/fire_randomized": {"keep_every": 5, "warmup_iters": 3},
    "addition/init_seed": {"init_seed": 1},
    "addition/data_seed": {"data_seed": 2},
    "addition/abacus": {"position": "abacus", "max_positions": 11},
    "addition/abacus_spaces_micro": {
        **{"position": "abacus", "random_spaces": 0.3, "equal_lengths": True},
        **{"micro_batch_size": 5},
    },
    "addition/coupling": {"position": "coupling", "max_positions": 11, "clip_norm": 0.3},
    "addition/coupling_micro": {"position": "coupling", "micro_batch_size": 5},
    "addition/standard": {"format": "standard", "position": "kerple", "randomize_positions": False},
    "addition/no_hints": {"index_hints": False, "position": "none", "test_max_digits": 2},
    "addition/spaces": {"random_spaces": 0.3, "position": "rope", "n_layers": 2},
    "addition/unequal_micro": {
        **{"equal_lengths": False, "train_min_digits": 2, "micro_batch_size": 3},
        **{"position": "learned", "block": "gelu"},
    },
    "addition/diverging": DIVERGING | {"position": "none"},
    "charlm/learned": {"keep_every": 5},
    "charlm/rope": {"position": "rope", "n_layers": 2, "seed": 3, "warmup_iters": 3},
    "charlm/randomized": RANDOMIZED | {"max_positions": 29},
    "charlm/randomized_micro": RANDOMIZED | {"position": "sinusoidal", "micro_batch_size": 3},
    "charlm/randomized_small_batch": RANDOMIZED | {"position": "t5", "batch_size": 7},
    "charlm/micro": {"position": "alibi", "micro_batch_size": 5, "clip_norm": None},
    "charlm/small_batch": {"position": "fire", "batch_size": 3, "test_lengths": [7, 5]},
    "charlm/every_window": {"position": "none", "eval_samples": 999, "eval_every": 0},
    "charlm/diverging": DIVERGING,
    "rope/none": EVALUATOR | {"passages": 2},
    "rope/key_tokens": {
        **{"evaluator": "./trained_evaluator", "short_context": 3, "short_stride": 7},
        **{"passages": 2, "passkey_trials": 0},
    },
    "rope/linear": {"method": "linear", "factor": 3},
    "rope/ntk": {"method": "ntk", "factor": 1.7, "passkey_trials": 0},
    "rope/dynamic": {"method": "dynamic", "factor": 3},
    "rope/yarn": {"method": "yarn", "factor": 3},
    "rope/llama3": {"method": "llama3", "factor": 3},
    "rope/longrope": {"method": "longrope", "factor": 3, "search_budget": 5, "seed": 3},
    "algorithmic/sort_learned": {"keep_every": 5, "warmup_iters": 3},
    "algorithmic/sort_packed": FAST | {"position": "none", "n_layers": 2},
    "algorithmic/reverse_rope": {"problem": "reverse", "position": "rope", "seed": 3},
    "algorithmic/copy_alibi_micro": {
        **{"problem": "unique_copy", "position": "alibi", "micro_batch_size": 5},
    },
    "algorithmic/addition_randomized": {
        **{"problem": "binary_addition", "position": "sinusoidal", "random_offset": False},
        **{"train_max_length": 9, **RANDOMIZED},
    },
    "algorithmic/flip_flop_t5": {"problem": "flip_flop", "position": "t5", "train_max_length": 7},
    "algorithmic/count_cope": {"problem": "count", "position": "cope", "stop_every": 5},
    "algorithmic/majority_forgetting": {"problem": "majority", "position": "forgetting"},
    "algorithmic/parity_lstm": {"problem": "parity", "model": "lstm"},
    "algorithmic/cycle_deltanet": {"problem": "cycle_navigation", "model": "deltanet"},
    "algorithmic/diverging": DIVERGING,
}
# Of the algorithmic study: longer inputs, another encoding, another problem, and self-training.
STAGES = [
    {"train_max_length": 6},
    {"position": "rope", "lr": 0.003},
    {"problem": "unique_copy"},
    {"self_train": True, "train_max_length": 7},
]
STAGED = "algorithmic/stages"
SCORED_AGAIN = {
    "sorting/mix": {"test_max_k": 9, "eval_samples": 23},
    "sorting/diverging": {"test_max_k": 9},
    "addition/fire_randomized": {"test_max_digits": 6, "eval_samples": 23},
    "charlm/learned": {"test_lengths": [9], "eval_samples": 23},
    "algorithmic/reverse_rope": {"test_max_length": 13, "eval_samples": 23},
}

# These train for long enough to learn something, so that their tables are not all zeros.
LONGER = {"max_iters": 151, "eval_every": 70, "n_embd": 24}
SWEEPS = {
    "sorting": {
        "params": LONGER | {"vocab_n": 7, "test_min_k": 4, "test_max_k": 5, "use_mlp": False},
        "grid": {"regime": ["mix", "fixed"], "train_max_k": [3, 5], "seed": [1, 2]},
        "include": [{"regime": "mix", "train_max_k": 3, "seed": 1, "lr": 1e30}],
    },
    "addition": {
        "params": LONGER | {"position": "coupling", "max_positions": 9, "batch_size": 51},
        "grid": {"train_max_digits": [1, 2], "init_seed": [1, 2], "data_seed": [1, 2]},
        "include": [{"train_max_digits": 1, "init_seed": 1, "data_seed": 1, "lr": 1e30}],
    },
    "charlm": {
        "params": {"max_positions": 13},
        "grid": {"position": ["learned", "rope"], "train_length": [5, 7], "seed": [1, 2]},
        "include": [{"position": "rope", "train_length": 5, "seed": 1, "lr": 1e30}],
    },
    "rope": {
        "params": EVALUATOR,
        "grid": {"method": ["none", "yarn"], "context": [131, 203], "seed": [1, 2]},
    },
    "function": {"params": {}, "grid": {"width": [3, 5], "lr": [0.03, 1e30], "seed": [1, 2]}},
}
# Times and code versions.
CHANGING_COLUMNS = ("seconds", "code")

SPECS = (
    *("addition", "addition_small", "charlm", "charlm_small", "headline", "quickstart"),
    *("rope", "rope_small", "search", "sorting"),
)
SITES = ("generic", "gpus", "gres")
# Without revisions, a plan would depend on what the Hub's cache holds.
OVERRIDES = {"rope_small": [f"revision={'a' * 40}", f"evaluator_revision={'b' * 40}"]}


def plain(value):
    return json.loads(json.dumps(value))


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def bits(content):
    """A checkpoint as JSON, in which two tensors are equal only if all their bits are."""
    if isinstance(content, torch.Tensor):
        return f"{content.dtype} {list(content.shape)} {digest(content.numpy().tobytes())}"
    if isinstance(content, dict):
        return {key: bits(value) for key, value in content.items()}
    return plain(content)


def checkpoints_in(folder, describe):
    paths = sorted(folder.glob("*.pt"))
    return {path.name: describe(torch.load(path, weights_only=True)) for path in paths}


def outline(checkpoint):
    """What of a checkpoint another CPU gives nearly alike."""
    tensors = checkpoint.get("model", checkpoint)
    return projections({key: each for key, each in tensors.items() if torch.is_tensor(each)})


def run_case(case, describe):
    name, folder = case.split("/")[0], Path("cases", case).resolve()
    study = (STUDIES | {"algorithmic": AlgorithmicStudy})[name]()
    values = USUAL[name] | CASES[case] | {"device": "cpu"}
    params = study.pin(study.params_class(**values))
    workspace = Workspace(folder, folder / "inputs")
    workspace.inputs.mkdir(parents=True)
    for file, content in study.prepare([params], workspace.inputs).items():
        (workspace.inputs / file).write_bytes(content)
    record = {
        "identity": params.identity(),
        "outcome": study.run(params, workspace).model_dump(),
        "log": workspace.rows,
        "checkpoints": checkpoints_in(folder, describe),
    }
    if case in SCORED_AGAIN:
        params = study.pin(study.params_class(**values | SCORED_AGAIN[case]))
        record["scored_again"] = study.score(params, workspace).model_dump()
        record["renamed"] = sorted(path.name for path in folder.glob("*.pt"))
    return plain(record)


def run_stages(describe):
    """Train a chain of stages, and return each task's identity, scores and checkpoints."""
    spec = {"study": "algorithmic", "params": USUAL["algorithmic"], "stages": STAGES}
    api.submit(write_spec("stages", spec), local=True, workers=1)
    record = {}
    for status in api.status("stages").statuses:
        (folder,) = Path("checkpoints/stages").rglob(status.task.id)
        record[str(folder)] = {
            "identity": status.task.params.identity(),
            "metrics": read_json(folder / "result.json")["metrics"],
            "checkpoints": checkpoints_in(folder, describe),
        }
    return plain(record)


def run_sweep(name):
    spec = {"study": FUNCTION if name == "function" else name} | SWEEPS[name]
    spec["params"] = USUAL.get(name, {}) | spec["params"]
    spec["params"] = {key: each for key, each in spec["params"].items() if key not in spec["grid"]}
    api.submit(write_spec(name, spec), local=True, workers=1)
    tasks = {}
    for path in sorted(Path("checkpoints", name).rglob("result.json")):
        result, log = read_json(path), path.with_name("metrics.jsonl")
        tasks[str(path.parent)] = {
            "result": {key: result[key] for key in ("metrics", "details", "diverged")},
            "log": list(map(json.loads, log.read_text().splitlines())) if log.exists() else [],
            "checkpoints": checkpoints_in(path.parent, bits),
        }
    assert all(each.state == "done" for each in api.status(name).statuses), name
    tables = read_tables(Path("analysis", name))
    for table in tables.values():
        table |= {column: None for column in CHANGING_COLUMNS if column in table}
    return {"tasks": tasks, "tables": tables}


def plan(spec):
    """The tasks of a shipped spec, and its script and estimate on each site."""
    record = {}
    for folder in ("sweeps", "slurm"):
        shutil.copytree(SHIPPED / folder, folder)
    for site in SITES:
        submitted = api.submit(
            f"sweeps/{spec}.yaml",
            site=f"slurm/{site}.yaml",
            overrides=OVERRIDES.get(spec, ()),
            dry_run=True,
        )
        estimate = submitted.plan.estimate
        figures = (estimate.hours, estimate.longest_task_seconds, estimate.disk_bytes)
        record[site] = {
            "script": normalised(submitted.script).splitlines(),
            "estimate": [None if each is None else f"{each:.9g}" for each in figures],
            "jobs": [group.packs for group in submitted.plan.groups],
        }
    sweep = submitted.plan.sweep
    record["tasks"] = [
        {
            "number": task.number,
            "identity": task.params.identity(),
            "folder": str(sweep.path_of(task).relative_to(Path.cwd())),
            "checkpoint": final_name(sweep.study, task.params),
        }
        for task in sweep.tasks
    ]
    return plain(record)


def final_name(study, params):
    if isinstance(study, STUDIES["rope"]):
        return study.names.name(params)
    if isinstance(study, STUDIES["charlm"]):  # Its recipe would want the corpus.
        return study.names.name(params, "Final", params.max_iters)
    recipe = study.recipe(params.model_copy(update={"device": "cpu"}), None)
    return recipe.checkpoint_name("Final", params.max_iters)


def normalised(script):
    script = script.replace(sys.executable, "PYTHON").replace(str(Path.cwd()), "ROOT")
    script = re.sub(r"(--job-name=\S+-)[0-9a-f]{6}", r"\1SUFFIX", script)
    return re.sub(r"/code/\w+", "/code/VERSION", script)


def short_plan(spec):
    """With a hash in place of each of the tasks' columns."""
    record = plan(spec)
    tasks = [task.pop("identity") | task for task in record.pop("tasks")]
    names = dict.fromkeys(name for task in tasks for name in task)
    columns = {name: json.dumps([task.get(name) for task in tasks]) for name in names}
    sites = {
        site: {"script": each["script"], "estimate": [float(x or 0) for x in each["estimate"]]}
        for site, each in record.items()
    }
    return sites | {"tasks": {name: digest(text.encode())[:8] for name, text in columns.items()}}


def short_case(case):
    """Less the details of the log's rows, and the digits that no tolerance would look at."""
    record = run_case(case, outline)
    rows = [{key: each for key, each in row.items() if "_by_" not in key} for row in record["log"]]
    return rounded(record | {"log": rows})


def short_stages():
    return rounded(run_stages(outline))


def rounded(record):
    return json.loads(json.dumps(record), parse_float=lambda digits: float(f"{float(digits):.6g}"))


def runs(*, short):
    """A function for each name. Short ones are for golden.json."""
    plan_of = short_plan if short else plan
    run = short_case if short else partial(run_case, describe=bits)
    return {
        **{f"plan/{spec}": partial(plan_of, spec) for spec in SPECS},
        **{case: partial(run, case) for case in CASES},
        STAGED: short_stages if short else partial(run_stages, bits),
        **{f"sweep/{name}": partial(run_sweep, name) for name in SWEEPS if not short},
    }


def in_a_new_folder(run):
    with tempfile.TemporaryDirectory() as folder, working_in(Path(folder).resolve()):
        return run()


def compare(name, old, run):
    """Print what has changed, and return whether nothing has."""
    try:
        new = in_a_new_folder(run)
    except Exception:
        print(f"{name}: FAILED", traceback.format_exc(), sep="\n", flush=True)
        return False
    # A sweep may gain tables, and a table columns.
    found = list(differences(old, new, may_grow=lambda path: path[:1] == ("tables",)))
    if found:
        print(f"{name}: {len(found)} DIFFERENCES", *found[:SHOWN], sep="\n    ", flush=True)
    return not found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = parser.add_subparsers(dest="mode", required=True)
    for mode in map(modes.add_parser, ("record", "compare")):
        mode.add_argument("folder", metavar="DIR", type=Path)
    modes.add_parser("pin")
    for mode in modes.choices.values():
        mode.add_argument("words", metavar="WORD", nargs="*", help="only runs with one in the name")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    words, every_run = arguments.words or [""], runs(short=arguments.mode == "pin")
    chosen = {name: run for name, run in every_run.items() if any(word in name for word in words)}
    if not chosen:
        parser.error(f"no run has such a name; they are {', '.join(every_run)}")
    if arguments.mode == "pin":
        others = read_json(PINNED) if arguments.words else {}
        pinned = {name: in_a_new_folder(run) for name, run in chosen.items()}
        return write_json(PINNED, others | pinned)
    paths = {name: arguments.folder.resolve() / f"{name}.json" for name in chosen}
    if arguments.mode == "record":
        for name, run in chosen.items():
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            write_json(paths[name], in_a_new_folder(run))
        return print(f"recorded {len(chosen)} runs of {SHIPPED}")
    same = sum(compare(name, read_json(paths[name]), run) for name, run in chosen.items())
    print(f"{same} of {len(chosen)} runs of {SHIPPED} are as recorded")
    return int(same < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
