"""Reading a program's metrics from its output and its files."""

import json
import math

import pytest

from lengen_hpc.errors import LengenError
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.studies.command.metrics import MetricsReader
from lengen_hpc.studies.command.transcript import ENDS, STARTS, SUCCEEDED
from lengen_hpc.sweep.command import CommandParams

LOSS = {"loss": r"loss ([\d.]+)"}


@pytest.fixture
def read(tmp_path):
    def read(patterns, *outputs, **files):
        """Return the metrics and the curve. All runs but the last were interrupted."""
        stopped = f"\n{ENDS}was told to stop, and exited with 0\n"
        runs = stopped.join(f"{STARTS}train --loss 99\n{each}" for each in outputs or [""])
        (tmp_path / "log.txt").write_bytes(
            f"{runs}\n{SUCCEEDED}\n".encode(errors="surrogateescape")
        )
        (tmp_path / "output").mkdir(exist_ok=True)
        for suffix, text in files.items():
            (tmp_path / f"output/metrics.{suffix}").write_text(text)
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
    with pytest.raises(LengenError, match=r"exited with 0 and no loss: no line of its last run"):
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
    [("{", "is not JSON"), ("[1]", "must be an object"), ('{"los": 1}', "did you mean los?")],
)
def test_a_wrong_file_is_named(read, text, message):
    with pytest.raises(LengenError, match=message):
        read({"loss": None}, json=text)
