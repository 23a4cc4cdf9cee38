"""A spec's `command`: its arguments, its tasks' identity, and what is refused."""

import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.errors import LengenWarning
from lengen_hpc.spec.spec import load_content, load_stored
from lengen_hpc.store.upgrade.commands import spelling_of
from lengen_hpc.sweep.command import Spelling, changed_spellings


def lines(loaded):
    return [task.arguments("/out") for task in loaded.tasks]


def keys(loaded):
    return [task.key() for task in loaded.tasks]


TYPED = [
    "False",
    "true",
    "0.0",
    "-0.00001",
    "007",
    "2024_01_05",
    "4e4",
    "1e-3",
    "3.10",
    "no",
    "None",
]


@pytest.mark.parametrize("written", [*TYPED, "'007'", "'{dir}'", "'null'"])
def test_a_value_is_filled_in_as_it_was_typed(load, written):
    spec = "command: run {x} --x={x} {args}\nparams: {y: %s}\ngrid: {x: [%s]}"
    loaded, text = load(spec % (written, written)), written.strip("'")
    expected = [["run", text, f"--x={text}", f"--y={text}"]]
    assert lines(loaded) == lines(load(spec % (1, 1), f"x={written}", f"y={written}")) == expected
    assert lines(load_stored(loaded.spec, [], "again")) == expected


@pytest.mark.parametrize(
    ("command", "values", "filled"),
    [
        ("--clip {x} 3", "[null, 0.5]", "3"),
        ("-c {x} --c={x} 3", "[null, -1]", "3"),
        ("--max-x {x} 3", "null", "3"),
        ("--fast {x} 3", "[null, --amp]", "--fast 3"),
        ("--fast {x} 3", "[null, [--amp, 1]]", "--fast 3"),
        ("x={x} out_{x}", "~", "x=null out_null"),
        ("{args} 3", "null", "3"),
        ("{overrides}", "null", "x=null"),
    ],
)
def test_a_null_takes_its_own_option_with_it_and_no_other(load, command, values, filled):
    loaded = load(f"command: run {command}\ngrid: {{x: {values}}}")
    assert lines(loaded)[0] == ["run", *filled.split()]


@pytest.mark.parametrize(
    ("span", "values"),
    [
        ("{from: 1, to: 3}", "1 2 3"),
        ("{from: 1.0, to: 3.0}", "1.0 2.0 3.0"),
        ("{from: 0, to: 1, step: 0.5}", "0.0 0.5 1.0"),
        ("{from: 0, to: 10, count: 3}", "0 5 10"),
        ("{from: 0, to: 5, count: 3}", "0.0 2.5 5.0"),
        ("{from: 10, to: 1000, count: 4, log: true}", "10 46 215 1000"),
        ("{from: 1e-2, to: 1, count: 3, log: true}", "0.01 0.1 1.0"),
    ],
)
def test_a_ranges_values_have_the_kind_of_its_ends(load, span, values):
    assert lines(load(f"command: '{{x}}'\ngrid: {{x: {span}}}")) == [[x] for x in values.split()]


def test_draws_are_whole_only_between_whole_ends(load):
    params = "{n: {from: 1, to: 4}, p: {from: 0, to: 1.0}}"
    drawn = lines(load(f"command: '{{n}} {{p}}'\nrandom: {{count: 20, params: {params}}}"))
    assert ({n for n, _ in drawn}, {p[:2] for _, p in drawn}, len(drawn)) == (
        set("1234"),
        {"0."},
        20,
    )


def test_args_has_the_names_that_lack_a_placeholder(load):
    spec = """
command: run {args} --seed {seed}
resume_args: --from={dir}/{seed}.pt
params: {lr: 1e-3, device: auto, optim: {wd: 0.0}}
include: [{seed: 1}, {seed: 1, amp: True}]
"""
    plain, more = (loaded := load(spec)).tasks
    assert shlex.join(plain.arguments("/out", resuming=True)) == (
        "run --lr=1e-3 --device=auto --optim.wd=0.0 --seed 1 --from=/out/1.pt"
    )
    assert "--amp=True" in more.arguments("/out")
    assert "amp" not in plain.description()
    assert keys(load(spec.replace(", {seed: 1, amp: True}", ""))) == keys(loaded)[:1]
    assert "--new=2" in lines(load(spec, "new=2"))[0]


def test_a_users_own_args_keeps_its_meaning(load):
    loaded = load("command: run {args} {run_args}\nparams: {args: [-a, -b], resume_args: 1}")
    assert lines(loaded) == [["run", "-a", "-b", "--resume_args=1"]]


@given(st.text("ab =,()é#/", min_size=1).filter(lambda text: text == text.strip()))
def test_hydra_reads_what_was_typed_and_any_folder(text):
    content = {"command": "run {overrides} hydra.run.dir={dir}", "params": {"x": text}}
    arguments = load_content(content, [], "texts").tasks[0].arguments(f"/{text}")[1:]
    parsed = OverridesParser.create().parse_overrides(arguments)
    assert [override.value() for override in parsed] == [text, f"/{text}"]


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("false", "False", True),
        ("0", "0.0", True),
        ("40000", "4e4", True),
        ("7", "007", True),
        ("0.001", "1e-3", False),
        ("40000", "40_000", False),
        ("[1, 0.5]", "[1, .50]", False),
    ],
)
def test_a_new_spelling_makes_a_task_stale_only_if_it_is_another_python_literal(
    load, old, new, is_stale
):
    (before,) = load(f"command: run {{x}}\nparams: {{x: {old}}}").tasks
    (after,) = load(f"command: run {{x}}\nparams: {{x: {new}}}").tasks
    assert before.key() == after.key()
    assert bool(changed_spellings(after, before.command_spelling)) == is_stale
    assert bool(changed_spellings(after, Spelling(**spelling_of(vars(before))))) == is_stale


def test_a_task_stored_without_its_spelling_keeps_its_arguments(load):
    (task,) = load("command: run --a {a} b={b} {c}\nparams: {a: null, b: null, c: 2.0}").tasks
    spelling = Spelling(**spelling_of(vars(task)))
    stored = task.model_copy(update={"command_spelling": spelling})
    assert stored.arguments("/out") == ["run", "--a", "b=none", "2"]
    assert changed_spellings(task, spelling).keys() == {"a", "b", "c"}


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
        ("command: run {lrr}\ngrid: {lr: [1]}", "which is not a parameter; did you mean lr?"),
        ("command: run {dri}", "did you mean dir?"),
        ("command: run\ngrid: {lr: [1, 2]}", "2: lr is swept"),
        ("command: run {a}\ninclude: [{a: 1}, {a: 2, b: 1}]", "b is swept"),
        ("command: run {a} {b}\ninclude: [{a: 1}, {a: 2, b: 1}]", "some tasks have no value"),
        ("command: run > log", "has >, but runs without a shell"),
        ("command: cd x && run", "has &&, but runs without a shell"),
        ("command: A=1 run", "write `env A=1 ...`"),
        ("command: run 'a", "no closing quotation"),
        ("command: run {", "write {{ or }} for a brace"),
        ("command: run {a:.2f}\nparams: {a: 1}", "something other than a name"),
        ("command:", "command is empty"),
        ("command: python trian.py", "did you mean train.py?"),
        ("command: run {dir}\nparams: {dir: x}", "the name dir is taken"),
        ("command: run\nstudy: sorting", "keep either study or command"),
        ("command: run\nmetrics: {a: '(.)(.)'}", "has 2 groups"),
        ("command: run\nmetrics: {a: {take: best}}", "must be last, min or max"),
        ("command: run\nmetrics: {a: {patern: a}}", "did you mean pattern?"),
        ("command: run {v}\ngrid: {v: [3.1, 3.10]}", "v has both 3.1 and 3.10"),
        ("command: run {v}\ngrid: {b: [{v: 1}, {v: 1.0}]}", "v has both 1 and 1.0"),
        ("command: run {v}\ninclude: [{v: 3.1}, {v: 3.10}]", "v has both 3.1 and 3.10"),
        ("command: run --fast {amp}\nparams: {amp: null}", "whether {amp} is the value of --fast"),
        ("command: run x{args}\nparams: {a: 1}", "{args} stands for several arguments"),
        ("command: run {a}\ngrid: {a: {from: 1, to: 3, count: 5, log: true}}", "only 3 different"),
        ("command: run {a}\nrandom: {count: 2, params: {a: {from: 0, to: 1}}}", "only 0 and 1"),
        ("command: run {a}\nrandom: {count: 20, params: {a: {from: 1, to: 3}}}", "at most 3 tasks"),
        ("command: run\nmetrics: {a: '('}", "is not a regular expression"),
        ("command: run\nstop_signal: KILL", "stop_signal must be none, or one of"),
    ],
)  # fmt: skip
def test_a_wrong_command_is_refused(refusal, tmp_path, spec, message):
    (tmp_path / "train.py").touch()
    (line,) = refusal(spec)
    assert message in line


def test_a_built_in_study_says_that_it_uses_one_gpu(load):
    with pytest.warns(LengenWarning, match="uses one GPU, but resources.gpus asks for 4"):
        load("study: sorting\nresources: {gpus: 4}")
