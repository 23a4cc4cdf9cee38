"""A spec's `command`: its arguments, its tasks' identity, and what is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.errors import LengenWarning
from lengen_hpc.sweep.spec import load_content


def lines(loaded):
    return [task.arguments("/out") for task in loaded.tasks]


def keys(loaded):
    return [task.key() for task in loaded.tasks]


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("3", "3"),
        ("40_000", "40000"),
        ("4e4", "40000"),
        ("1e-3", "0.001"),
        ("'007'", "007"),
        ("'1.10'", "1.10"),
        ("no", "no"),
        ("true", "true"),
        ("'{dir}'", "{dir}"),
    ],
)
def test_a_value_is_filled_in_as_a_program_would_read_it(load, written, filled):
    assert lines(load(f"command: run --x={{x}}\ngrid: {{x: [{written}]}}")) == [
        ["run", f"--x={filled}"]
    ]


@given(st.text(" '\"$;{}\\*#&|`é\nab", min_size=1).filter(str.strip))
def test_any_text_stays_one_argument(text):
    content = {"command": "run {x} 'a {x}'", "params": {"x": text}}
    assert lines(load_content(content, [], "texts")) == [["run", text, f"a {text}"]]


def test_braces_lists_nulls_and_nested_names(load):
    loaded = load("""
command: [run, '{{a}}', {sizes}, {flag}, 'optim.lr={optim.lr}', '{dir}/x']
params: {sizes: [64, 128], optim: {lr: 0.5}}
grid: {flag: [--amp, null]}
""")
    start, end = ["run", "{a}", "64", "128"], ["optim.lr=0.5", "/out/x"]
    assert lines(loaded) == [[*start, "--amp", *end], start + end]


def test_identity_is_the_command_and_the_values_that_it_gets(load):
    plain = keys(load("command: run {a} {b}\ngrid: {a: [0.001], b: [1]}"))
    same = "command: [run, '{a}', '{b}']\nparams: {b: 1, a: 1e-3}\nmetrics: {m: '(.+)'}"
    assert keys(load(same + "\nstop_signal: usr1")) == plain
    assert keys(load("command: run {b} {a}\ngrid: {a: [0.001], b: [1]}")) != plain
    assert keys(load("command: run {a} {b}\ngrid: {a: [0.001], b: [true]}")) != plain


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("command: run {lrr}\ngrid: {lr: [1]}", "{lrr}, which is no parameter; did you mean lr?"),
        ("command: run {dri}", "did you mean dir?"),
        ("command: run\ngrid: {lr: [1, 2]}", "2: lr is swept, but the command has no {lr}"),
        ("command: run {a}\ninclude: [{a: 1}, {a: 2, b: 1}]", "b is swept"),
        ("command: run {a} {b}\ninclude: [{a: 1}, {a: 2, b: 1}]", "some tasks give no value"),
        ("command: run > log", "has >, and runs without a shell"),
        ("command: cd x && run", "has &&, and runs without a shell"),
        ("command: A=1 run", "write `env A=1 ...`"),
        ("command: run 'a", "no closing quotation"),
        ("command: run {", "write {{ or }} for a brace"),
        ("command: run {a:.2f}\nparams: {a: 1}", "something other than a name"),
        ("command:", "command is empty"),
        ("command: python trian.py", "did you mean train.py?"),
        ("command: run {dir}\nparams: {dir: x}", "the name dir is taken"),
        ("command: run\nstudy: sorting", "keep either study or command"),
        ("command: run\nmetrics: {a: loss}", "has 0 groups"),
        ("command: run\nmetrics: {a: '('}", "is not a regular expression"),
        ("command: run\nstop_signal: KILL", "stop_signal must be none, or one of"),
    ],
)  # fmt: skip
def test_a_wrong_command_is_refused(refusal, tmp_path, spec, message):
    (tmp_path / "train.py").touch()
    (line,) = refusal(spec)
    assert message in line


def test_a_built_in_study_says_that_it_uses_one_gpu(load):
    with pytest.warns(LengenWarning, match="uses one GPU, and would hold 4"):
        load("study: sorting\nresources: {gpus: 4}")
