import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.errors import DamagedFileError, InputError, LengenError, LengenWarning
from lengen_hpc.spec.spec import load_spec
from lengen_hpc.store.files import ConcurrentWriteError
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.mapping import render_mapping
from lengen_hpc.store.sweep import number_tasks, read_sweep, revise_sweep, write_sweep
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy
from project import REPOSITORY

HEAD = "study: sorting\n"


@pytest.fixture
def folder(tmp_path):
    return SweepFolder(tmp_path, "spec")


@pytest.fixture
def store(folder, load):
    """Stores a spec as `submit` does, and reads the sweep back."""

    def store(content):
        stored = read_sweep(folder)
        sweep = revise_sweep(folder, stored, load(content))
        write_sweep(sweep, is_revised=not stored or stored.version != sweep.version)
        return read_sweep(folder)

    return store


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, unique=True), min_size=1, max_size=6))
def test_no_sequence_of_edits_renumbers_or_deletes_a_task(edits):
    tasks, numbers = [], {}
    for seeds in edits:
        tasks = number_tasks(tasks, [SortingParams(seed=seed) for seed in seeds], SortingStudy())
        for seed in seeds:
            numbers.setdefault(seed, len(numbers))
        assert {task.params.seed: task.number for task in tasks} == numbers
        assert {task.params.seed for task in tasks if task.in_spec} == set(seeds)


@pytest.mark.parametrize(
    "body",
    [
        "params: {regime: fixed, lr: 0.0001, min_lr: 1e-6, warmup_iters: 400}",
        "params: {regime: fixed, curriculum_iters: 5, train_min_k: 3, max_positions: 9}",
        "params: {regime: fixed, test_max_k: 64, eval_samples: 5, eval_every: 1}",
        "params: {regime: fixed, device: cpu, keep_every: 10}",
        "grid: {regime: [fixed]}\nresources: {gpus: 4}",
    ],
)
def test_a_change_that_does_not_affect_the_weights_keeps_the_task(store, body):
    store(f"{HEAD}params: {{regime: fixed}}")
    assert [task.number for task in store(HEAD + body).all_tasks] == [0]


def test_a_new_built_in_parameter_keeps_stored_tasks(store, folder):
    store(HEAD)
    manifest = json.loads(folder.manifest.read_text())
    del manifest["tasks"][0]["params"]["allow_duplicates"]
    folder.manifest.write_text(json.dumps(manifest))
    assert [(task.number, task.in_spec) for task in store(HEAD).all_tasks] == [(0, True)]


def test_only_parameters_that_are_swept_and_differ_count_as_varying(store):
    sweep = store(f"{HEAD}grid: {{lr: [1e-3, 1e-4], seed: [1]}}\ninclude: [{{seed: 1, n_embd: 8}}]")
    assert sweep.varying() == ["lr", "n_embd"]


def test_a_sweep_cannot_change_its_study(store):
    store(HEAD)
    with pytest.raises(InputError, match='already a sweep of the study "sorting"'):
        store("study: toy_study:ToyStudy")


@pytest.mark.parametrize("content", ["", '{"format": 1, "ta', "[]", '{"format": 1}'])
def test_a_damaged_manifest_is_reported_and_restored_from_its_copy(store, folder, content):
    store(f"{HEAD}grid: {{seed: [1]}}")
    store(f"{HEAD}grid: {{seed: [2]}}")
    folder.manifest.write_text(content)
    with pytest.warns(LengenWarning, match=r"manifest\.json is damaged"):
        store(f"{HEAD}grid: {{seed: [3]}}")
    assert [
        task["params"]["seed"] for task in json.loads(folder.manifest.read_text())["tasks"]
    ] == [1, 2, 3]


def test_a_manifest_whose_copy_is_damaged_too_is_left_alone(store, folder):
    store(HEAD)
    for path in folder.path.rglob("*.json"):
        path.write_text("{")
    with pytest.raises(DamagedFileError, match=r"(?s)manifest\.json is damaged.*copy\.json is dam"):
        store(HEAD)
    assert folder.manifest.read_text() == "{"


def test_two_revisions_of_one_manifest_never_share_a_task_number(store, folder, load):
    stored, old_text = store(HEAD), folder.manifest.read_text()
    rivals = [revise_sweep(folder, stored, load(f"{HEAD}grid: {{seed: {n}}}")) for n in (1, 2)]
    write_sweep(rivals[0], is_revised=True)
    with pytest.raises(ConcurrentWriteError):
        write_sweep(rivals[1], is_revised=True)
    folder.manifest.write_text(old_text)  # As a slow writer would.
    assert [task.params.seed for task in read_sweep(folder).all_tasks] == [1337, 1]


def test_a_stored_folder_cannot_leave_the_sweep(store, folder):
    store(HEAD)
    for path in folder.path.rglob("*.json"):
        path.write_text(path.read_text().replace("with_layernorm", "../.."))
    with pytest.raises(DamagedFileError, match="leaves the sweep's folder"):
        read_sweep(folder)


def test_tasks_are_never_renumbered_when_the_manifest_is_lost(store, folder):
    folder.journal.mkdir(parents=True)
    with pytest.raises(DamagedFileError, match="is missing"):
        store(HEAD)


def test_a_later_format_asks_for_an_upgrade(store, folder):
    store(HEAD)
    folder.manifest.write_text('{"format": 999}')
    with pytest.raises(LengenError, match="upgrade lengen_hpc"):
        read_sweep(folder)


def test_the_committed_mapping_is_that_of_the_published_sweep(tmp_path):
    folder = SweepFolder(tmp_path, "sorting")
    write_sweep(
        revise_sweep(folder, None, load_spec(REPOSITORY / "sweeps/sorting.yaml")), is_revised=True
    )
    committed = (REPOSITORY / "checkpoints/TASK_MAPPING.md").read_text()
    assert committed == render_mapping(read_sweep(folder)), "run `make mapping`"


def test_the_mapping_escapes_text_and_lists_dropped_tasks(store):
    store("study: toy_study:ToyStudy\ngrid: {label: ['a|<b>', c, d]}")
    kept, dropped = render_mapping(
        store("study: toy_study:ToyStudy\ngrid: {label: ['a|<b>', d]}")
    ).split("## No longer in the spec")
    assert r"| task_0000 | a\|\<b\> | task_0000 |" in kept
    assert "| task_0001 | c | task_0001 |" in dropped
