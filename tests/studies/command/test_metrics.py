"""Reading a program's metrics from its output and its files."""

import json
import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.errors import LengenError
from lengen_hpc.store.metrics_log import logged_numbers, unaligned_metrics
from lengen_hpc.studies.command.metric_files import end_last_row
from lengen_hpc.studies.command.patterns import MetricPattern
from lengen_hpc.studies.command.reader import MetricsReader
from lengen_hpc.studies.command.transcript import ENDS, STARTS, SUCCEEDED
from lengen_hpc.sweep.command import CommandParams

LOSS = {"loss": r"loss ([\d.]+)"}


@pytest.fixture
def read(tmp_path):
    def read(patterns, *outputs, **files):
        """Return the metrics and the curve. All runs but the last were interrupted.

        A list gives several files of one name, oldest first.
        """
        stopped = f"\n{ENDS}was told to stop, and exited with 0\n"
        runs = stopped.join(f"{STARTS}train --loss 99\n{output}" for output in outputs or [""])
        (tmp_path / "log.txt").write_bytes(
            f"{runs}\n{SUCCEEDED}\n".encode(errors="surrogateescape")
        )
        (tmp_path / "output").mkdir(exist_ok=True)
        for suffix, text in files.items():
            for number, content in enumerate([text] if isinstance(text, str) else text):
                path = tmp_path / "output" / ("" if content is text else f"v{9 - number}")
                path.mkdir(exist_ok=True)
                (path / f"metrics.{suffix}").write_text(content, newline="")
                os.utime(path / f"metrics.{suffix}", (number, number))
        outcome = MetricsReader(CommandParams(metric_patterns=patterns), tmp_path).outcome()
        path = tmp_path / "metrics.jsonl"
        rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return outcome.metrics, [(row["step"], row.get("loss")) for row in rows]

    return read


@pytest.mark.parametrize(
    ("output", "loss"),
    [
        ("loss 2\nloss 0.5", 0.5),
        ("loss 2\rloss 0.5\r", 0.5),
        ("loss 2\r\nloss \x1b[32m0.5\x1b[0m\r\n", 0.5),
        ("\udcff loss 0.5.", 0.5),
        ("loss 2\nloss 1.5e-05", 1.5e-5),
        ("loss 2, loss 0.5", 0.5),
    ],
)
def test_the_last_match_is_the_result(read, output, loss):
    assert read(LOSS, output)[0] == {"loss": loss}


@pytest.mark.parametrize("pattern", [r"loss ([\d.]+)", r"loss (\S+)"])
def test_a_run_that_diverged_does_not_get_its_last_finite_loss(read, pattern):
    loss = read({"loss": pattern}, "loss 0.5\nloss nan")[0]["loss"]
    assert loss is None or math.isnan(loss)


def test_all_matches_are_the_curve_and_a_repeated_step_counts_once(read):
    assert read(LOSS, "loss 3\nloss 2", "loss 1")[1] == [(1, 3), (2, 2), (3, 1)]
    stepped = {"loss": r"(?P<step>\d+): (\S+)"}
    assert read(stepped, "10: 3\n20: 9", "20: 2\n30: 1")[1] == [(10, 3), (20, 2), (30, 1)]


def test_an_interrupted_runs_loss_is_no_result(read):
    with pytest.raises(LengenError, match=r"no loss.*last run"):
        read(LOSS, "loss 3", "nothing left to do")


def test_files_give_the_result_and_the_curve(read):
    rows = '{"step": 5, "loss": 2, "acc": 0.1}\r\n{"step": 9, "loss": 1}\n{"step": 12, "lo'
    assert read({}, jsonl="\ufeff" + rows) == ({"loss": 1, "acc": 0.1}, [(5, 2), (9, 1)])
    assert read({}, json='\ufeff{"acc": 0.9}')[0] == {"loss": 1, "acc": 0.9}


def test_a_program_that_starts_its_file_again_leaves_no_rows_of_the_earlier_run(tmp_path):
    (tmp_path / "log.txt").touch()
    (tmp_path / "output").mkdir()
    reader = MetricsReader(CommandParams(), tmp_path)
    for rows in ('{"step": 1, "loss": 3}\n{"step": 2, "loss": 9}', '{"step": 1, "loss": 2}'):
        (tmp_path / "output/metrics.jsonl").write_text(rows)
        reader.update()
    assert list(logged_numbers(tmp_path / "metrics.jsonl")) == [{"step": 1, "loss": 2}]


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "is not JSON"), ("[1]", "must hold a JSON object"), ('{"los": 1}', "did you mean los?")],
)
def test_a_wrong_file_is_named(read, text, message):
    with pytest.raises(LengenError, match=message):
        read({"loss": None}, json=text)


PATTERNS = [r"loss ([\d.]+)", r"loss (\S+)", r"loss (\d+\.\d+)", r"loss (.+)", "loss"]


def values(pattern, line):
    return [value for _, value in MetricPattern(pattern).values(line)]


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    ("printed", "number"),
    [
        ("-0.7", -0.7),
        ("\N{MINUS SIGN}0.7", -0.7),
        ("+.5", 0.5),
        ("0", 0),
        ("  3.5", 3.5),
        ("1,204.5", 1204.5),
        ("1,204,000, next", 1204000),
        ("1_000", 1000),
        ("1.e-5", 1e-5),
        ("2E+03", 2000),
        ("91%", 91),
        ("0.25.", 0.25),
        ("0.25,lr=3", 0.25),
        ("0.25 (epoch 3)", 0.25),
        ("tensor(0.25, grad_fn=<MeanBackward0>)", 0.25),
        ("tensor([-2.], device='cuda:0')", -2),
        ("np.float32(0.25)", 0.25),
        ("tf.Tensor(0.25, shape=(), dtype=float32)", 0.25),
        ("'0.25'", 0.25),
        ("[0.25]", 0.25),
        ("-inf", -math.inf),
        ("NaN", math.nan),
        ("tensor(nan)", math.nan),
    ],
)
def test_every_pattern_reads_the_whole_number(pattern, printed, number):
    assert values(pattern, f"epoch 3: loss {printed}") == [pytest.approx(number, nan_ok=True)]


@given(
    st.floats(), st.sampled_from(["", ",", ",.2f", ".3e", "12.4f", "+g"]), st.sampled_from(PATTERNS)
)
def test_what_python_formats_is_read_back(number, form, pattern):
    text = format(number, form)
    expected = pytest.approx(float(text.replace(",", "")), nan_ok=True)
    assert values(pattern, f"loss {text}") == [expected]


@pytest.mark.parametrize(
    ("pattern", "line", "found"),
    [
        (r"([\d.]+) loss", "is -1,204.5e-1 loss", [(None, -120.45)]),
        (r"loss.*(\d\.\d+)", "loss: 15.25", [(None, 15.25)]),
        (r"loss.*?(\d+\.\d+)", "loss after 1,000 steps: 0.5", [(None, 0.5)]),
        (r"loss.*?(\d+\.\d+)", "loss at step 3: inf, acc 0.5", [(None, math.inf)]),
        (r"loss (\S+), acc", "loss tensor(0.5, device='cuda:0'), acc 1", [(None, 0.5)]),
        (r"acc ([\d.]+)%", "acc 91.5%", [(None, 91.5)]),
        (r"right (\d+)/100", "right 93/100", [(None, 93)]),
        (r"epoch-(\d+)", "epoch-3", [(None, 3)]),
        (r"(?P<step>\d+),(\S+)", "10,123.5", [(10, 123.5)]),
        (r"(?P<value>\d+),(?P<step>\d+)", "5,100", [(100, 5)]),
        (r"step (?P<step>\d+) x (\S+)", "step 1,000 x 2", [(1000, 2)]),
        (r"(?P<step>\d+)/\d+ .*loss", "20/100 [00:01] loss=2", [(20, 2)]),
        ("eval_loss", "{'eval_loss': '0.5', 'eval_loss_2': 3}", [(None, 0.5)]),
        ("loss", "val_loss: 1 - loss: 2 - loss2: 3 loss_scale 4", [(None, 2)]),
        ("val loss", "val loss improved", []),
        (r"val loss (\S+)", "val loss improved, info follows", []),
        ("loss [val]", "loss [val] -> 2", [(None, 2)]),
        ("(?i)loss", "LOSS = 2", [(None, 2)]),
    ],
)
def test_a_pattern_says_where_the_number_is(pattern, line, found):
    assert list(MetricPattern(pattern).values(line)) == found


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "printed",
    [
        "0,53",
        "12,5",
        "0,534",
        "1.234,5",
        "1.2.3",
        "93/100",
        "1.5k",
        "None",
        "n/a",
        "tensor([1., 2.])",
    ],
)
def test_what_cannot_be_read_for_sure_fails_and_is_quoted(read, pattern, printed):
    with pytest.raises(LengenError) as error:
        read({"loss": pattern}, f"loss 2.31\nloss {printed}")
    assert f'"loss {printed}"' in str(error.value)


def test_a_decimal_comma_puts_later_commas_in_doubt_and_a_gap_does_not(read):
    with pytest.raises(LengenError, match="loss 0,53"):
        read(LOSS, "loss 0,53\nloss 1,234")
    assert read(LOSS, "loss n/a\nloss 1,234") == ({"loss": 1234}, [(2, 1234)])


def test_a_resumed_run_replaces_the_points_from_where_it_resumed(read, tmp_path):
    least = {"loss": {"pattern": r"(?P<step>\d+): (\S+)", "take": "min"}}
    found = read(least, "0: 9\n10: 2\n25: 0.1\n35: 0.2", "0: 9\n20: 3\n30: 4")
    assert found == ({"loss": 2}, [(0, 9), (10, 2), (20, 3), (30, 4)])
    assert unaligned_metrics(tmp_path / "metrics.jsonl") == []
    read(LOSS, "loss 3\nloss 2", "loss 2\nloss 1")
    assert unaligned_metrics(tmp_path / "metrics.jsonl") == ["loss"]


def test_the_best_value_of_a_run_that_ends_in_nan_is_marked(read, tmp_path):
    most = {"loss": {"pattern": "loss", "take": "max"}}
    assert read(most, "loss 1\nloss 3\nloss nan")[0] == {"loss": 3}
    assert MetricsReader(CommandParams(metric_patterns=most), tmp_path).outcome().diverged


def test_csv_logs_are_sparse_and_read_oldest_first(read):
    first = "step,loss,acc\r\n9,0.9,\r\n9,,0.7\r\n19,0.1,\r\n29,0.1,\r\n29,,0.99\r\n39,0."
    second = '\ufeffacc,step,note,loss\n,19,"a\nb",0.5\n0.6,29,,\n,29,,0.4'
    metrics, curve = read({"loss": None, "acc": {"take": "max"}}, csv=[first, second])
    assert (metrics, curve) == ({"loss": 0.4, "acc": 0.7}, [(9, 0.9), (19, 0.5), (29, 0.4)])


def test_nested_keys_and_the_nan_of_an_f_string(read):
    rows = '{"eval": {"acc": 0.5}, "loss": 1, "a": "nan"}\n{"loss": nan, "b": -inf}\n'
    metrics = read({}, jsonl=rows, json='{"test": {"f1": 1}, "by_length": {"em": {"2": 1}}}')[0]
    assert metrics == {"eval.acc": 0.5, "loss": None, "b": None, "test.f1": 1}


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("jsonl", '{"loss": 1}\n{"loss": 2\n{"loss": 3}\n', 'line 2 of .* is not JSON .*"loss": 2'),
        ("jsonl", "{\"loss\": 1}\n{'loss': 2}\n", "line 2 of {dir}/metrics.jsonl is not JSON"),
        ("jsonl", '{"loss": 1}\n{"loss": "bad"}\n', 'no number, in .*loss = "bad"'),
        ("jsonl", '{"loss": 1}\r{"loss": 2}\r', "ends with a carriage return"),
        ("csv", "step,loss\n1,0.5\n2,0,4\n", 'has 3 cells, but the header has 2: "2,0,4"'),
        ("csv", 'step,loss\n1,"0,5"\n', "a comma that may be a decimal point"),
        ("csv", "step;loss\n1;0.5\n", "must have commas"),
        ("csv", "step,loss\n1,#DIV/0!\n2,0.5\n", "no number, in .*#DIV/0!"),
        ("csv", "loss,loss\n1,2\n", "names a column twice"),
        ("csv", "1,0.5\n", "must be a header"),
        ("csv", 'step,loss\n1,0.5\n2,"0.4\n3,0.3\n', "never closed"),
    ],
)
def test_a_bad_row_fails_the_task(read, suffix, text, message):
    with pytest.raises(LengenError, match=message):
        read({"loss": None}, **{suffix: text})


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("metrics.jsonl", '{"a": 1}\n{"a": 2', '{"a": 1}\n'),
        ("metrics.jsonl", '{"a": 1}\n{"a": 2}', '{"a": 1}\n{"a": 2}\n'),
        ("metrics.csv", "a\n1\n0.", "a\n1\n"),
    ],
)
def test_a_cut_off_row_is_not_joined_to_the_next_runs(tmp_path, name, before, after):
    (tmp_path / name).write_text(before)
    end_last_row(tmp_path / name)
    assert (tmp_path / name).read_text() == after


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("metrics.jsonl", "", '{{"step": {0}, "a": {0}.5}}\n'),
        ("metrics.csv", "step,a\n", "{0},{0}.5\n"),
    ],
)
def test_a_growing_log_gives_each_row_once(tmp_path, name, head, row):
    (tmp_path / "log.txt").touch()
    (tmp_path / "output").mkdir()
    reader, text = (
        MetricsReader(CommandParams(), tmp_path),
        head + "".join(map(row.format, range(9))),
    )
    for end in [*range(0, len(text), 7), None]:
        (tmp_path / "output" / name).write_text(text[:end])
        reader.update()
    logged = list(logged_numbers(tmp_path / "metrics.jsonl"))
    assert logged == [{"step": n, "a": n + 0.5} for n in range(9)]
