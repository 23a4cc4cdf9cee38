"""Ranges, parameters that move together, and random draws: all expand to ordinary tasks."""

import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.spec.spec import load_content, load_spec

SORTING = "study: sorting\n"
DRAWS = """study: sorting
grid: {seed: [1, 2]}
random:
  count: %d
  params:
    lr: {from: 1e-4, to: 1e-1, log: true}
    n_heads: [1, 2, 4]
    n_layers: {from: 1, to: 3}
"""


def column(loaded, *names):
    rows = [tuple(getattr(task, name) for name in names) for task in loaded.tasks]
    return rows if len(names) > 1 else [row[0] for row in rows]


def keys(loaded):
    return [task.key() for task in loaded.tasks]


@pytest.mark.parametrize(
    ("name", "span", "typed"),
    [
        ("seed", "{from: 1, to: 5}", "[1, 2, 3, 4, 5]"),
        ("seed", "{from: 3, to: 3}", "[3]"),
        ("seed", "{from: 0, to: 10, step: 4}", "[0, 4, 8]"),
        ("seed", "{from: 5, to: 1, step: -2}", "[5, 3, 1]"),
        ("n_embd", "{from: 16, to: 256, count: 5, log: true}", "[16, 32, 64, 128, 256]"),
        ("lr", "{from: 1e-4, to: 1e-2, count: 3, log: true}", "[0.0001, 1e-3, 1e-2]"),
        ("lr", "{from: 3e-2, to: 3e-5, count: 4, log: yes}", "[3e-2, 3e-3, 3e-4, 3e-5]"),
        ("lr", "{from: 0.1, to: 0.3, step: 0.1}", "[0.1, 0.2, 0.3]"),
        ("weight_decay", "{from: 0, to: 0.9, count: 4}", "[0, 0.3, 0.6, 0.9]"),
    ],
)
def test_a_range_gives_the_tasks_of_its_typed_values(load, name, span, typed):
    ranged, listed = (load(f"{SORTING}grid: {{{name}: {axis}}}") for axis in (span, typed))
    assert keys(ranged) == keys(listed)
    assert keys(load(SORTING, f"{name}={span}")) == keys(listed)


@given(st.integers(1, 9), st.integers(-12, 0), st.integers(2, 9))
def test_a_range_of_decades_is_exact(digit, exponent, count):
    values = [f"{digit}e{exponent + n}" for n in range(count)]
    span = {"from": values[0], "to": values[-1], "count": count, "log": True}
    loaded = load_content({"study": "sorting", "grid": {"lr": span}}, [], "decades")
    assert column(loaded, "lr") == list(map(float, values))


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("seed: {from: 1}", "must be a range such as {from: 1, to: 5}"),
        ("seed: {from: 1, to: 5, steps: 2}", "did you mean step?"),
        ("seed: {from: 5, to: 1}", "never gets from 5 to 1 in steps of 1"),
        ("seed: {from: 1, to: 5, step: 0}", "never gets from 1 to 5 in steps of 0"),
        ("seed: {from: 1, to: 1e15}", "has more than 50,000 values"),
        ("seed: {from: 1, to: 2, count: 1e15}", "has more than 50,000 values"),
        ("seed: {from: 1, to: many}", 'has "many" as its to'),
        ("seed: {from: 1, to: 2, count: 3}", "1.5"),
        ("lr: {from: 1e-4, to: 1e-2}", "needs a count or a step"),
        ("lr: {from: 1e-4, to: 1e-2, log: true}", "needs a count"),
        ("lr: {from: 0, to: 1, count: 3, log: true}", "both its ends must be above 0"),
        ("lr: {from: 1, to: 2, count: 3, step: 1}", "has both step and count"),
        ("lr: {from: 1, to: 1e999, count: 3}", "which is not a number"),
        ("size: [{n_layer: 1}]", "did you mean n_layers?"),
        ("size: [{test_max_k: 40}]", "so it cannot be an axis"),
    ],
)
def test_a_wrong_axis_is_refused_with_its_line(refusal, axis, message):
    (line,) = refusal(f"{SORTING}grid:\n  {axis}")
    assert line.startswith("spec.yaml:3: grid.")
    assert message in line


def test_bundled_parameters_move_together(load):
    sizes = "size: [{n_layers: 1, n_embd: 64}, {n_layers: 2, n_embd: [128, 256]}]"
    loaded = load(f"{SORTING}grid:\n  {sizes}\n  seed: [1, 2]\nexclude: [{{n_embd: 256, seed: 2}}]")
    expected = [(1, 64, 1), (1, 64, 2), (2, 128, 1), (2, 128, 2), (2, 256, 1)]
    assert column(loaded, "n_layers", "n_embd", "seed") == expected
    assert loaded.spec.swept() == ["n_layers", "n_embd", "seed"]


def test_params_fills_in_what_only_some_bundles_set(load):
    loaded = load(f"{SORTING}params: {{lr: 0.5}}\ngrid: {{a: [{{seed: 1}}, {{seed: 2, lr: 1}}]}}")
    assert column(loaded, "seed", "lr") == [(1, 0.5), (2, 1)]


def test_a_parameter_cannot_be_on_two_axes(refusal):
    assert refusal(f"{SORTING}grid:\n  a: [{{seed: 1}}]\n  seed: [2]") == [
        "spec.yaml:4: seed is set by both a and seed"
    ]
    assert "is also set in grid" in refusal(DRAWS.replace("n_heads", "seed") % 2)[0]


def test_more_draws_or_another_parameter_keep_the_earlier_draws(load):
    few, many = load(DRAWS % 3), load(DRAWS % 5)
    assert (len(few.tasks), keys(many)[:6]) == (6, keys(few))
    wider = load(DRAWS % 3 + "    weight_decay: {from: 0, to: 0.1}")
    assert column(wider, "lr", "n_heads") == column(few, "lr", "n_heads")
    assert keys(load(DRAWS % 3, "random.count=5")) == keys(many)
    assert set(column(load(DRAWS % 3, "random.seed=1"), "lr")).isdisjoint(column(few, "lr"))


def test_the_draws_never_change(load):
    assert column(load(DRAWS % 2), "lr", "n_heads", "n_layers")[::2] == [
        (0.01183, 4, 2),
        (0.0005148, 1, 1),
    ]


def test_draws_cover_their_ranges_evenly(load):
    loaded = load(DRAWS % 600, "seed=1")
    exponents = [math.log10(lr) for lr in column(loaded, "lr")]
    assert statistics.quantiles(exponents, n=3) == pytest.approx([-3, -2], abs=0.15)
    assert -4 <= min(exponents) < max(exponents) <= -1
    for name, values in {"n_heads": [1, 2, 4], "n_layers": [1, 2, 3]}.items():
        counts = [column(loaded, name).count(value) for value in values]
        assert counts == pytest.approx([200] * 3, abs=40)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{params: {lr: [1]}}", "random needs a count"),
        ("{count: 2}", "random needs a count, and params"),
        ("{count: 2, sead: 1, params: {lr: [1]}}", "did you mean seed?"),
        ("{count: 1e9, params: {lr: [1]}}", "50000"),
        ("{count: 2, params: {lr: {from: -1, to: 1}}}", "random.params.lr"),
        ("{count: 2, params: {lrr: {from: 1, to: 2}}}", "did you mean lr?"),
    ],
)
def test_a_wrong_random_block_is_refused(refusal, block, message):
    (line,) = refusal(f"{SORTING}random: {block}")
    assert line.startswith("spec.yaml:2: ")
    assert message in line.replace(",000", "000")


def test_choices_match_in_any_letter_case(load):
    plain = load("study: algorithmic\ngrid: {problem: [sort], position: [rope, alibi]}")
    assert keys(load("study: Algorithmic\ngrid: {problem: Sort, position: [RoPE, ALiBi]}")) == keys(
        plain
    )
    assert column(load(f"{SORTING}grid: {{regime: [Mix, MIX, fixed]}}"), "regime") == [
        "mix",
        "fixed",
    ]


EVERY_FORM = """%s
grid:
  seed: {from: ~1~, to: ~2~}
  ~size~:
    - {n_layers: 1, n_embd: 64}
    - {~n_layers~: 2, n_embd: 128}
random:
  count: ~2~
  params:
    lr: {~from~: ~1e-4~, to: ~1e-2~, log: ~true~}
"""
HEADS = [SORTING, "command: ~echo {seed} {n_layers} {n_embd} {lr}~\nmetrics: {a: ~(.+)~}"]


@pytest.mark.parametrize("head", HEADS, ids=["study", "command"])
@pytest.mark.parametrize("quote", ["'", '"'])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_form_reads_the_same_however_it_is_written(load, tmp_path, head, quote, encoding):
    plain = load((EVERY_FORM % head).replace("~", ""))
    for name, text in {"base": EVERY_FORM % head, "spec": "extends: ~base.yaml~\n"}.items():
        content = text.replace("~", quote).replace("\n", "\r\n").encode(encoding)
        (tmp_path / f"{name}.yaml").write_bytes(content)
    assert len(plain.tasks) == 8
    assert keys(load_spec(tmp_path / "spec.yaml")) == keys(plain)


@pytest.mark.parametrize("head", HEADS, ids=["study", "command"])
def test_the_stored_spec_gives_the_same_tasks(load, head):
    loaded = load((EVERY_FORM % head).replace("~", ""))
    assert keys(load_content(loaded.spec.content(), [], "again")) == keys(loaded)
