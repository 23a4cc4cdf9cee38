"""The public interface, as JSON, and the ways in which later code can break it.

    RELEASE/.venv/bin/python tests/compatibility/interface.py record [FILE]
    python tests/compatibility/interface.py compare [FILE]

FILE is `interface.json` by default. Record that with the Python of a checkout of a release.
"""

import argparse
import ast
import dataclasses
import inspect
import sys
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Literal, TypeVar, get_args, get_origin
from unittest import mock

from pinning import HERE, STUDIES, Workspace, output_of, read_json, write_json
from pydantic import BaseModel
from stored_sweeps import in_a_copy
from torch.nn import ModuleList

import lengen_hpc
from lengen_hpc import api
from lengen_hpc.errors import SourceError
from lengen_hpc.report.runs import collect_runs
from lengen_hpc.sweep.params import Params, role_of
from lengen_hpc.training.trainer import Schedule, Trainer

RECORDED = HERE / "interface.json"

TRAINING = ("architecture", "encodings", "params", "recipe", "resuming", "streams", "study")
# All that these define is public.
MODULES = (
    *("errors", "sweep.study", "sweep.params", "report.runs"),
    *(f"training.{name}" for name in (*TRAINING, "trainer", "transformer")),
    *(f"studies.{study}.{name}" for study in STUDIES for name in ("study", "params")),
)
TRAINED = ("sorting", "addition", "charlm")
COMMANDS = (
    *("init", "doctor", "submit", "status", "resume", "cancel", "logs", "decode"),
    *("aggregate", "pull", "compare", "import", "predict", "redo", "clean"),
)
# These attributes must stay, but what they hold is described under its own name, differs from
# study to study, or is only how jobs are kept track of.
NOT_ENTERED = (
    *("params", "study", "architecture", "positions", "corpus"),
    *("journal", "entry", "jobs", "slot", "costs", "request", "terms"),
)
# How many words a flag or a position can take, with 2 for any more.
COUNTS = {None: [1], "?": [0, 1], "*": [0, 1, 2], "+": [1, 2]}
# These name private modules.
FREE_VALUES = ("preloaded_modules",)
ANY = "..."


def is_ours(kind):
    return kind.__module__.startswith("lengen_hpc")


def spelt(value):
    is_plain = isinstance(value, str | int | float | Enum | None)
    if isinstance(value, tuple | list | dict):
        is_plain = all(spelt(each) != ANY for each in value)
    return repr(value) if is_plain else ANY


def signature(function):
    """As in a `def`, without the annotations."""
    words, parameters = [], inspect.signature(function).parameters.values()
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        prefix = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f"={spelt(each.default)}"
        words.append(prefix + each.name + default)
    if count := sum(each.kind is each.POSITIONAL_ONLY for each in parameters):
        words.insert(count, "/")
    return words


def changes_of_signature(old, new):
    """What would make a call that fitted `old` fail or mean something else."""

    def read(words):
        end = next((at for at, word in enumerate(words) if word.startswith("*")), len(words))
        pairs = [word.partition("=")[::2] for word in words if word[0] not in "*/"]
        unnamed = words.index("/") if "/" in words else 0
        pairs = [(f"#{at}" if at < unnamed else name, d) for at, (name, d) in enumerate(pairs)]
        return [name for name, _ in pairs[: end - ("/" in words)]], dict(pairs)

    (old_order, old_defaults), (new_order, new_defaults) = read(old), read(new)
    if new_order[: len(old_order)] != old_order:
        yield f"took {old_order} by position, and takes {new_order}"
    for name, default in old_defaults.items():
        if name not in new_defaults:
            yield f"{name} is gone"
        elif (
            default
            and default != new_defaults[name]
            and not (default == ANY and new_defaults[name])
        ):
            yield f"the default of {name} was {default}, and is {new_defaults[name] or 'gone'}"
    for name, default in new_defaults.items():
        if not default and name not in old_defaults:
            yield f"{name} is new, and has no default"
    if any(word.startswith("**") for word in old) and not any(w.startswith("**") for w in new):
        yield "its further keywords are gone"


def public_names():
    """Those that a module defines, and not those that it only imports."""
    yield "lengen_hpc:load"
    yield "lengen_hpc:__version__"
    yield from (f"lengen_hpc.api:{name}" for name in api.__all__)
    yield from (f"lengen_hpc.studies.{name}.run:{name.title()}Recipe" for name in TRAINED)
    for module in (import_module(f"lengen_hpc.{name}") for name in MODULES):
        for node in ast.parse(inspect.getsource(module)).body:
            for target in getattr(node, "targets", [getattr(node, "target", node)]):
                name = getattr(target, "id", getattr(target, "name", "_"))
                if not name.startswith("_") and not isinstance(getattr(module, name), TypeVar):
                    yield f"{module.__name__}:{name}"


def members_of(kind):
    """The names that our own classes give to this one."""
    names = [
        name
        for base in filter(is_ours, reversed(kind.__mro__))
        for name in (*inspect.get_annotations(base), *vars(base))
    ]
    theirs = dir(BaseModel) if issubclass(kind, BaseModel) else ()
    return [name for name in dict.fromkeys(names) if name[0] != "_" and name not in theirs]


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [each for part in get_args(annotation) for each in choices(part)]


def describe_field(kind, name):
    field = kind.model_fields[name]
    found = {"choices": choices(field.annotation)} if choices(field.annotation) else {}
    if issubclass(kind, Params):
        found["role"] = role_of(kind, name).value
    if not field.is_required():
        # A study's defaults may follow from each other.
        is_complete = not any(each.is_required() for each in kind.model_fields.values())
        found["default"] = spelt(getattr(kind(), name) if is_complete else field.default)
    return found


def describe_class(kind):
    members = {}
    for name in members_of(kind):
        value = getattr(kind, name, ANY)
        if issubclass(kind, BaseModel) and name in kind.model_fields:
            members[name] = describe_field(kind, name)
        elif inspect.isroutine(value) and not isinstance(value, cached_property):
            members[name] = {"takes": signature(value)}
        elif value is ANY or spelt(value) == ANY or name in FREE_VALUES:
            members[name] = {}
        else:
            members[name] = {"default": spelt(value)}
    bases = [base for base in kind.__mro__[1:] if is_ours(base) or issubclass(base, Exception)]
    facts = {"extends": [base.__name__ for base in bases if base.__name__[0] != "_"]}
    # What the user of the class must supply.
    facts["needs"] = sorted(getattr(kind, "__abstractmethods__", ()))
    if issubclass(kind, BaseModel):
        facts["needs"] += [name for name, field in kind.model_fields.items() if field.is_required()]
    elif issubclass(kind, tuple):
        facts |= {"takes": signature(kind), "length": len(kind._fields)}
    elif dataclasses.is_dataclass(kind) or any(
        "__init__" in vars(base) and not getattr(base, "_is_protocol", False)
        for base in filter(is_ours, kind.__mro__)
    ):
        facts["takes"] = signature(kind)
    return {"": facts} | members


def describe(path):
    """The facts of the thing itself, under "", and those of each of its members."""
    module, name = path.split(":")
    value = getattr(import_module(module), name)
    if inspect.isclass(value) and is_ours(value):
        return describe_class(value)
    if get_origin(value) is Literal:
        return {"": {"choices": choices(value)}}
    return {"": {"takes": signature(value)} if inspect.isfunction(value) else {}}


def changes_of_facts(old, new):
    for key, was in old.items():
        now = new.get(key)
        if key == "takes" and now is not None:
            yield from changes_of_signature(was, now)
        elif key in ("choices", "extends", "values") and now is not None:
            yield from (f"{key}: {each} is gone" for each in was if each not in now)
        elif key == "needs" and now is not None:
            yield from (f"needs {each}, which is new" for each in now if each not in was)
        elif was != now and not (was == ANY and key in new):
            yield f"{key}: was {was}, is {now}"


def changes_of_members(place, old, new):
    for name, facts in old.items():
        found = changes_of_facts(facts, new[name]) if name in new else ["is gone"]
        yield from (f"{place} {name}".strip() + f": {each}" for each in found)


def broken_names(recorded):
    for path, old in recorded.items():
        try:
            yield from changes_of_members(path, old, describe(path))
        except (ImportError, AttributeError) as error:
            yield f"{path}: {error}"


def describe_command(*words):
    """From the parser that `--help` would print."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        output_of(*words, "--help")
    actions = print_help.call_args.args[0]._actions if print_help.called else []
    required = [each for each in actions if each.required and each.nargs not in ("*", "?")]
    positions = [each for each in actions if not each.option_strings]
    found = {"": {"needs": [name for each in required for name in each.option_strings]}}
    found[""]["needs"] += [
        f"word {at + 1}" for at, each in enumerate(positions) if each in required
    ]
    for action in actions:
        facts = {"values": [0] if action.nargs == 0 else COUNTS.get(action.nargs, [action.nargs])}
        if action.default and action.default != argparse.SUPPRESS:
            facts["default"] = spelt(action.default)
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        for name in action.option_strings or [f"word {positions.index(action) + 1}"]:
            found[name] = facts
    return found


def broken_commands(recorded):
    for name, old in recorded.items():
        yield from changes_of_members(f"lengen {name}", old, describe_command("__main__", name))
        yield from changes_of_members(f"lengen_hpc.{name}", old, describe_command(name))


class Observer:
    """As a user of the release would write one."""

    def planned(self, plan): ...
    def sent(self, submission): ...
    def held_back(self, tasks): ...
    def progressed(self, survey): ...


def returned():
    """What a program gets hold of, by how it does so. This needs a copy of the stored sweeps."""
    analysis, model = api.aggregate("addition"), lengen_hpc.load("sorting", 0)
    Path("checkpoints/addition/set_aside/earlier").mkdir(parents=True)
    Path("checkpoints/addition/set_aside/earlier/result.json").write_text("{}")
    found = {
        "status()": [api.status(name) for name in ("sorting", "failed", "cancelled")],
        "decode()": [
            api.decode("sorting", [0]),
            api.decode(None, [next(Path("checkpoints/charlm").rglob("Final_*.pt")).name]),
        ],
        "submit()": [
            api.submit("sorting.yaml", dry_run=True),
            api.submit("rope.yaml", observer=Observer()),
        ],
        "resume()": api.resume("function", dry_run=True),
        "cancel()": api.cancel("function"),
        "aggregate()": analysis,
        "compare()": api.compare("addition", "addition"),
        "clean()": api.clean("addition"),
        "pull()": api.pull(Path.cwd(), "rope", root="pulled"),
        "doctor()": api.doctor(timeout=0),
        "predict()": list(api.predict("sorting", 0, ["3 1 2"])),
        "load()": [model, lengen_hpc.load("addition", 0), lengen_hpc.load("charlm", 0)],
        "Runs": collect_runs(analysis.sweep, analysis.finished),
        "Trainer": Trainer(model, Schedule(lr=1, min_lr=0, warmup_iters=0, max_iters=1)),
        "SourceError": SourceError("corpus", "a.txt", "is missing"),
    }
    for name in TRAINED:
        sweep = api.status(name).sweep
        workspace = Workspace(None, Path("checkpoints", name, "inputs"))
        found[f"{name} recipe"] = sweep.study.recipe(sweep.tasks[0].params, workspace)
    return found


def elements(value):
    """What is in a list, and otherwise the value itself; None is left out."""
    if isinstance(value, list | ModuleList):
        return list(value)
    return [] if value is None else [value]


def values_at(path, roots):
    """The values at a path such as `status().statuses.task`, through any lists on the way."""
    root, *names = path.split(".")
    values = elements(roots[root])
    for name in names:
        steps = (
            each[int(name)] if name.isdigit() else getattr(each, name, None) for each in values
        )
        values = [each for step in steps for each in elements(step)]
    return values


def describe_attributes(values, names):
    found = {name: getattr(each, name) for each in values for name in names if hasattr(each, name)}
    return {
        name: {"takes": signature(value)} if inspect.ismethod(value) else {}
        for name, value in found.items()
    }


def describe_objects(roots):
    """The attributes at each path. Paths go on below a class only where it is first met."""
    found, met, paths = {}, set(), list(roots)
    for path in paths:
        values = values_at(path, roots)
        if values and type(values[0]) is tuple:
            paths += [f"{path}.{index}" for index in range(len(values[0]))]
        elif kinds := {type(each) for each in values if is_ours(type(each))}:
            names = [name for each in values for name in attribute_names(each)]
            found[path] = describe_attributes(values, dict.fromkeys(names))
            if not kinds <= met:
                paths += [f"{path}.{name}" for name in found[path] if name not in NOT_ENTERED]
            met |= kinds
    return found


def attribute_names(value):
    own = [*getattr(value, "__dict__", ()), *getattr(value, "_modules", ())]
    return [name for name in (*members_of(type(value)), *own) if name[0] != "_"]


def broken_objects(recorded):
    with in_a_copy():
        roots = returned()
        for path, old in recorded.items():
            yield from changes_of_members(
                path, old, describe_attributes(values_at(path, roots), old)
            )


def record():
    with in_a_copy():
        objects = describe_objects(returned())
    return {
        "names": {path: describe(path) for path in public_names()},
        "commands": {name: describe_command(name) for name in COMMANDS},
        "objects": objects,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["record", "compare"])
    parser.add_argument("file", metavar="FILE", nargs="?", type=Path, default=RECORDED)
    arguments = parser.parse_args()
    if arguments.mode == "record":
        return write_json(arguments.file, record(), depth=3)
    old = read_json(arguments.file)
    found = [
        *broken_names(old["names"]),
        *broken_commands(old["commands"]),
        *broken_objects(old["objects"]),
    ]
    print(*found, f"{len(found)} things are broken", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
