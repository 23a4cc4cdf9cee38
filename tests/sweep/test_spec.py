"""Reading a spec file: the spellings that are accepted, and the error for each mistake."""

import pytest

from lengen_hpc import studies
from lengen_hpc.sweep.loader import built_in_studies
from messages import mentions

HEAD = "study: sorting\n"
CLEAN = """\
study: sorting
params:
  max_iters: 40000
  lr: 0.0001
  use_mlp: true
  allow_duplicates: false
grid:
  n_layers: [1]
  seed: [10, 20]
resources:
  mem: 16G
  time: "4:00:00"
"""


@pytest.mark.parametrize(
    ("clean", "spelled"),
    [
        *[("40000", text) for text in ("40_000", "4e4", "4.0E+4", "40000.0", '"40000"', "+40000")],
        *[("0.0001", text) for text in ("1e-4", "1.0e-4", "1E-04", ".0001", "!!float 1e-4")],
        *[("true", text) for text in ("True", "TRUE", "yes", "on", "1", "'true'")],
        *[("false", text) for text in ("False", "no", "Off", "0")],
        *[("16G", text) for text in ("16GB", "16 gb", "16GiB", "16384M")],
        *[('"4:00:00"', text) for text in ("4:00:00", "04:00:00", "0-4", "240", "4h")],
        ("[1]", "1"),
        ("[1]", "\n    - 1"),
        ("[10, 20]", "[010, 020]"),
        ("[10, 20]", "[10,20]"),
        ("\n", "\r\n"),
        ("\n", "  \n"),
        ("study", "\ufeffstudy"),
        ("study", "---\n# d\u00e9j\u00e0 vu\nstudy"),
    ],
)
def test_another_spelling_means_what_the_clean_form_means(load, clean, spelled):
    expected, actual = load(CLEAN), load(CLEAN.replace(clean, spelled))
    assert (actual.spec, actual.tasks) == (expected.spec, expected.tasks)
    assert [(task.max_iters, task.lr, task.seed) for task in actual.tasks] == [
        (40000, 1e-4, 10),
        (40000, 1e-4, 20),
    ]
    assert (actual.spec.resources.mem, actual.spec.resources.time) == ("16G", 240)


def test_a_utf16_file_is_read(load):
    assert load(CLEAN.encode("utf-16")).spec == load(CLEAN).spec


@pytest.mark.parametrize("text", ["no", "on", "010", "1e5", "None", "null", "4:00:00", "$(date)"])
def test_text_stays_text(load, text):
    loaded = load(f"study: toy_study:ToyStudy\nparams:\n  label: {text}\n")
    assert loaded.tasks[0].label == text


@pytest.mark.parametrize("text", ["null", "none", "~", ""])
def test_an_optional_value_can_be_left_unset(load, text):
    assert load(f"{HEAD}params:\n  keep_every: {text}\n").tasks[0].keep_every is None


def test_anchors_and_merges_work(load):
    loaded = load(f"{HEAD}include:\n- &a {{n_layers: 1, seed: 1}}\n- {{<<: *a, seed: 2}}\n")
    assert [(task.n_layers, task.seed) for task in loaded.tasks] == [(1, 1), (1, 2)]


def test_every_mistake_is_reported_at_once_with_its_line(refusal):
    spec = """\
study: sorting
params:
  lr: fast
  n_heads: 3
  lr: 1e-3
grid:
  n_layer: [1, 2]
  train_max_k:
    - 4
    - 4.5
    - 200
  eval_samples: [10, 20]
exclude:
  - {regime: fixed}
resource: {}
resources: {mem: 16}
"""
    expected = {
        3: ("params.lr", "fast"),
        4: ("n_heads (3)", "n_embd (128)"),
        5: ("lr", "repeated", "line 3"),
        7: ("grid.n_layer", "n_layers?"),
        10: ("grid.train_max_k", "4.5", "whole number"),
        11: ("train_max_k (200)", "vocab_n (128)"),
        12: ("grid.eval_samples", "axis"),
        14: ("exclude", "no task"),
        15: ("resource", "resources?"),
        16: ("resources.mem", "16G"),
    }
    for line, (number, words) in zip(refusal(spec), expected.items(), strict=True):
        assert mentions(line, f"spec.yaml:{number}:", *words)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("grid:", "grid is empty"),
        ("grid: {}", "grid is empty"),
        ("grid: {seed: []}", "grid.seed is an empty list"),
        ("grid: {seed: }", "grid.seed has no value"),
        ("grid: {seed: [[1, 2]]}", "grid.seed takes a single value"),
        ("grid: [seed]", "grid must hold `key: value` pairs"),
        ("grid: {batch_size: [4,096]}", "4,096 could be one number or two"),
        ("grid: {device: [cpu, cuda]}", "cannot be an axis"),
        ("include: [{test_max_k: 40}]", "cannot be an axis"),
        ("include: [{}]", "an entry of include must look like"),
        ("params: {seed: [1, 2]}", "move it to grid"),
        ("params: {max_iters: '40,000'}", "a number has no comma"),
        ("params: {max_iters: 0}", "must be at least 1"),
        ("params: {max_iters: 1e-1}", "is not a whole number"),
        ("params: {max_iters: 1e999999999}", "is not a whole number"),
        ("params: {lr: nan}", "is not a finite number"),
        ("params: {use_mlp: maybe}", "is neither true nor false"),
        ("params: {regime: mixed}", "must be 'mix', 'curriculum' or 'fixed'"),
        ("params: {keep_every: -1}", "must be at least 0"),
        ("params: {vocab_n: 20}", "test_max_k (32) is above vocab_n (20)"),
        ("params: {test_min_k: 40}", "test_min_k (40) is above test_max_k (32)"),
        ("params: {train_max_k: 1}", "train_min_k (2) is above train_max_k (1)"),
        ("params: {min_lr: 1}", "min_lr (1.0) is above lr (0.0001)"),
        ("params: {position: learned, max_positions: 40}", "needs 64 positions"),
        ("params: {seed: !!python/name:os.system 1}", "is not supported"),
        ("params: {seed: 1}}", "not valid YAML"),
        ("\tgrid: {}", "does not allow a tab"),
        ("name: \x00", "control character"),
        ("resources: {gpu: 1}", "did you mean gpus?"),
        ("resources: {time: 12:00}", "write 12:00:00 for hours, or 0:12:00 for minutes"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_cause(refusal, body, cause):
    (line,) = refusal(f"{HEAD}{body}\n")
    assert line.startswith("spec.yaml:2: ")
    assert cause in line


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "spec.yaml:1: the spec must name one study"),
        ("study: sortin", 'spec.yaml:1: there is no study "sortin"; did you mean sorting?'),
        ("study: no_such_module:Study", "No module named 'no_such_module'"),
        ("study: pathlib:Path", "neither a function nor a subclass"),
        (b"study: sorting\n# caf\xe9", "spec.yaml:2: this is not UTF-8"),
        (f"{HEAD}params: {{seed: 1}}\ngrid: {{seed: [2]}}", "also set in params (spec.yaml:2)"),
        (f"{HEAD}grid: &loop [*loop]", "an alias refers to itself"),
        (f"{HEAD}grid: {'[' * 2000}", "nested too deeply"),
        (f"{HEAD}grid: {'[' * 21}{']' * 21}", "nested too deeply"),
        (f"{HEAD}a: &a [{'1, ' * 300}]\nb: [{'*a, ' * 300}]", "spec.yaml:3: the YAML has over"),
        ("#" * 1_000_001, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_is_refused_with_its_cause(refusal, content, cause):
    (line,) = refusal(content)
    assert cause in line


@pytest.mark.parametrize(
    "body", ["name:\u00a0a\ngrid: {seed: 1}", "\u200bname: a", "name: a\u3000"]
)
def test_an_invisible_character_is_reported(refusal, body):
    assert any("spec.yaml:2: U+" in line for line in refusal(HEAD + body))


def test_an_invisible_character_is_allowed_in_quotes_or_a_comment(load):
    loaded = load("study: toy_study:ToyStudy  # a\u00a0b\nparams: {label: 'a\u00a0b'}")
    assert loaded.tasks[0].label == "a\u00a0b"


def test_an_invalid_value_causes_no_follow_on_errors(refusal):
    spec = f"{HEAD}params: {{n_embed: 96, n_heads: 3}}\ngrid: {{seed: [x]}}\nexclude: {{seed: 1}}"
    assert [line.split()[1] for line in refusal(spec)] == ["params.n_embed", "grid.seed"]


@pytest.mark.parametrize(
    "name", ["..", ".", "../up", "/etc", "a/b", "", " ", "a\nb", "50%j", "a\\b", "x" * 201]
)
def test_a_name_cannot_leave_its_folder_or_be_rewritten(refusal, name):
    (line,) = refusal(HEAD, name=name)
    assert line.startswith("--name: the sweep's name")


def test_the_name_comes_from_the_flag_then_the_spec_then_the_file(load):
    assert load(f"{HEAD}name: 010", name="flag").name == "flag"
    assert load(f"{HEAD}name: 010").name == "010"
    assert load(HEAD).name == "spec"


def test_only_the_packages_under_studies_are_built_in_studies(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").touch()
    (tmp_path / "module.py").touch()
    monkeypatch.setattr(studies, "__path__", [str(tmp_path)])
    assert built_in_studies() == ["package"]
