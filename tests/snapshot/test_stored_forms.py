"""Changes and dependencies are values in memory, and keep one exact form on disk."""

import json

import pytest

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.frozen import Layout
from lengen_hpc.snapshot.inventory import Inventory
from lengen_hpc.store.provenance import Change, Choice

STORED_NAMES = {
    "train.py": ("path", "train.py"),
    "the earlier stages.txt": ("path", "the earlier stages.txt"),
    "data/": ("listing", "data"),
    "**/*": ("all files", "*"),
    "**/": ("all files", ""),
    "//inputs//scratch": ("input names", "/scratch"),
    "import lab": ("module", "lab"),
    "//components": ("components", ""),
    "//lengen_hpc/1.0/training/recipe.py": ("package file", "1.0/training/recipe.py"),
    "//library/numpy": ("library", "numpy"),
    "//variable/SUBSET": ("variable", "SUBSET"),
    "the spelling of lr": ("spelling", "lr"),
    "the effect of dropout": ("effect", "dropout"),
    "the earlier stage": ("earlier stage", ""),
}
LAYOUT = {"format": 1, "workdir": ".", "shared": [], "package": "lengen_hpc"}
INVENTORY = {"format": 1, "task": 0, "attempt": 1, "workdir": "/", "top": "/", "entries": {}}
INVENTORY |= {"exempt": [], "frozen": {}, "earlier": {}, "dependencies": {}}


@pytest.fixture
def read(tmp_path):
    def read(record_class, stored):
        (tmp_path / "record.json").write_text(json.dumps(stored))
        return record_class.read(tmp_path / "record.json")

    return read


def choice_with(changes):
    return {
        "format": 1,
        "action": "keep",
        "stale": [],
        "tasks": [],
        "files": [],
        "changes": changes,
    }


def test_a_choice_is_read_as_kinds_and_written_back_as_it_was(read):
    stored = [[name, "old", "new"] for name in STORED_NAMES]
    choice = read(Choice, choice_with(stored))
    assert [(change.kind, change.subject) for change in choice.changes] == [*STORED_NAMES.values()]
    written = json.loads(choice.encode())
    assert (written["format"], written["changes"]) == (1, stored)


def test_a_choice_with_a_malformed_change_is_damaged(read):
    with pytest.raises(DamagedFileError, match="three strings"):
        read(Choice, choice_with([["train.py", "old"]]))


def test_a_file_is_not_mistaken_for_a_parameter_by_its_name():
    change = Change.of_dependency("the effect of noise.csv", "sha-1", "sha-2")
    assert (change.kind, changed_files([change])) == ("path", ["the effect of noise.csv"])


def test_a_layout_without_rules_for_links_gets_the_old_ones_and_any_other_keeps_its_own(read):
    def rules(layout):
        return layout.omits_tool_folders, layout.protects_links, layout.guesses_data

    assert rules(read(Layout, LAYOUT)) == (False, False, True)
    assert rules(read(Layout, Layout(**LAYOUT).model_dump())) == (True, True, False)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, ("files", 1)), ({"access_times": "none", "log_format": 2}, ("none", 2))],
)
def test_an_inventory_says_how_to_read_its_access_times_and_log(read, fields, expected):
    inventory = read(Inventory, INVENTORY | fields)
    assert (inventory.access_times, inventory.log_format) == expected
