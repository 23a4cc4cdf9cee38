"""A program that follows the user docs keeps working."""

import ast
import re
import sys
from importlib import import_module

import pytest

from examples import EXAMPLES, PAGES
from lengen_hpc.spec.spec import load_spec
from project import REPOSITORY
from recipes import tiny_recipe
from workspaces import FinishedTask

ROWS = re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (REPOSITORY / "docs/api.md").read_text(), re.M)
PUBLIC = {
    (module if module == "lengen_hpc" else f"lengen_hpc.{module}", name)
    for module, names in ROWS
    for name in re.findall(r"`([\w.]+)`", names)
}


def test_every_listed_name_exists(tmp_path):
    assert len(PUBLIC) > 90
    recipe = tiny_recipe("sorting", tmp_path)
    for module, name in PUBLIC:
        owner, _, member = name.partition(".")
        found = getattr(import_module(module), owner)
        members = [*dir(recipe if owner == "Recipe" else found)]
        assert not member or member in [*members, *getattr(found, "__annotations__", ())], name


def test_the_examples_import_only_listed_names():
    blocks = (
        it for page in PAGES for it in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    )
    imported = {
        (node.module, each.name)
        for block in blocks
        for node in ast.walk(ast.parse(block))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lengen_hpc.")
        for each in node.names
    }
    assert set() < imported <= PUBLIC


@pytest.mark.parametrize("spec", [name for name in EXAMPLES if name.endswith(".yaml")])
def test_an_example_runs(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in EXAMPLES.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setitem(sys.modules, name.removesuffix(".py"), None)  # So that it is forgotten.
        del sys.modules[name.removesuffix(".py")]
    short = ["steps=2"] if spec == "copy.yaml" else ["max_iters=2", "eval_samples=2"]
    if "study: pretrained" in EXAMPLES[spec]:
        from tiny_language_model import save_language_model

        short.append(f"model={save_language_model(tmp_path / 'tiny')}")
    loaded = load_spec(tmp_path / spec, short)
    task = loaded.tasks[0 if "study: pretrained" in EXAMPLES[spec] else -1]
    outcome = FinishedTask(loaded.study, task, tmp_path / "task").outcome
    assert outcome.metrics
    assert not outcome.diverged
