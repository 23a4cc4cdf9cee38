"""Finding runs again, also after the spec has moved on: `runs`, `--all`, `decode` and `list`."""

import json
from datetime import timedelta

import pytest

from finished_runs import made_up_revision
from lengen_hpc import api
from lengen_hpc.cli.queries import Decode, List, Runs
from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.files import now
from lengen_hpc.store.task_files import FullResult


def outcome(params):
    return {"gen_em": params.lr * 10 + params.seed, "val_loss": params.lr}, {}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The sweep `s` had lr = 0.01 for tasks 0 and 1, and now has 0.02 for tasks 2 to 4."""
    root = tmp_path_factory.mktemp("runs")
    for lr, seeds in [(0.01, [1, 2]), (0.02, [1, 2, 3])]:
        content = {"study": "algorithmic", "params": {"problem": "sort", "lr": lr}}
        loaded = load_content(content | {"grid": {"seed": seeds}}, [], "s")
        made_up_revision(root, loaded, lambda params: params.seed < 3 and outcome(params))
    other = load_content({"command": "run {width}", "grid": {"width": [8]}}, [], "other")
    made_up_revision(root, other, lambda _: ({"cost": 1}, {}))
    old = root / "checkpoints/s/task_0000/result.json"
    began = (now() - timedelta(days=8)).isoformat()
    FullResult.read(old).model_copy(update={"began": began}).write(old)
    return root


def found(root, *sweeps, **flags):
    return [
        f"{run.sweep.name}{run.status.task.number}" for run in api.runs(*sweeps, root=root, **flags)
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, "other0 s0 s1 s2 s3"),
        ({"where": ["lr=1e-2"]}, "s0 s1"),
        ({"where": ["width=8"]}, "other0"),
        ({"where": ["gen_em>2", "lr<1"]}, "s1 s3"),
        ({"where": ["lr=5"]}, ""),
        ({"since": "7d"}, "other0 s1 s2 s3"),
        ({"since": "2w"}, "other0 s0 s1 s2 s3"),
        ({"since": "2999-01-01"}, ""),
        ({"sort": "gen_em"}, "s3 s1 s2 s0 other0"),
        ({"sort": "val_loss"}, "s0 s1 s2 s3 other0"),
        ({"sort": "min:gen_em"}, "s0 s2 s1 s3 other0"),
    ],
)
def test_runs_lists_every_run_that_meets_the_flags(root, flags, expected):
    assert found(root, **flags) == expected.split()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"where": ["widht=8"]}, "did you mean width?"),
        ({"where": ["lr=fast"]}, "fast"),
        ({"sort": "gen_me"}, "did you mean gen_em?"),
        ({"since": "last week"}, "such as 7d"),
        ({"since": "9" * 30 + "d"}, "such as 7d"),
    ],
)
def test_runs_refuses_what_no_sweep_understands(root, flags, complaint):
    with pytest.raises(InputError) as error:
        found(root, **flags)
    assert complaint in str(error.value)


def printed(capsys, command, *arguments):
    assert command.main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_a_line_of_runs_shows_what_has_changed_with_the_spec(root, capsys):
    first = printed(capsys, Runs(), "s", "--root", root).splitlines()[0]
    assert first.endswith("seed=1 lr=0.01  gen_em=1.1  (no longer in the spec)")
    runs = json.loads(printed(capsys, Runs(), "s", "--json", "--root", root))["runs"]
    assert [(run["params"]["lr"], run["in_spec"]) for run in runs[1:3]] == [
        (0.01, False),
        (0.02, True),
    ]


def test_all_shows_the_earlier_runs_and_never_averages_them_with_the_others(root):
    assert api.table("s", rows="lr", root=root)["lr"].tolist() == [0.02]
    table = api.table("s", rows="lr", all=True, root=root)
    assert table[["lr", "mean", "n"]].to_numpy().tolist() == [
        [0.01, 1.6, 2],
        [0.02, pytest.approx(1.7), 2],
    ]
    with pytest.raises(InputError, match="differ in lr"):
        api.table("s", rows="problem", all=True, root=root)


def test_all_tells_apart_a_command_that_has_gained_an_argument(tmp_path):
    for params in ({}, {"decay": 1}):
        content = {"command": "run {args}", "params": params, "grid": {"seed": [1]}}
        made_up_revision(tmp_path, load_content(content, [], "s"), lambda _: ({"y": 1}, {}))
    with pytest.raises(InputError, match="differ in decay"):
        api.table("s", rows="sweep", value="y", all=True, root=tmp_path)


def test_decode_finds_a_task_that_has_left_the_spec_and_leads_with_what_was_stated(root, capsys):
    text = printed(capsys, Decode(), "s", "--where", "lr=1e-2", "--where", "seed=1", "--root", root)
    assert text.startswith("task_0000  done, no longer in the spec\n")
    assert "params  seed=1 lr=0.01 problem=sort\n" in text
    assert "n_heads=" in printed(capsys, Decode(), "s", 0, "--all-params", "--root", root)
    with pytest.raises(InputError, match="apart from tasks 0-1, which the spec no longer has"):
        api.status("s", where=["lr=1e-2"], root=root)


def test_list_shows_the_size_and_an_activity_that_reading_does_not_move(root, capsys):
    def listed():
        return json.loads(printed(capsys, List(), "--json", "--root", root))["sweeps"][0]

    before = listed()
    files = [path for path in (root / "checkpoints/other").rglob("*") if path.is_file()]
    assert before["disk_bytes"] == sum(path.stat().st_size for path in files)
    (root / "checkpoints/other/last_check.json").write_text("")
    assert listed()["last_activity"] == before["last_activity"]


def test_a_wrong_name_gets_a_few_near_ones_and_none_twice():
    names = [f"{word}_{number}" for word in ("width", "depth") for number in range(20)]
    assert (
        suggestion("d", names * 2)
        == "the nearest of 40 names are width_0, width_1, width_2, width_3"
    )
    assert suggestion("em_4x", ["em_1x", "em_2x", "loss"]) == "did you mean em_1x or em_2x?"
    assert suggestion("q", ["a", "b", "a"]) == "choose from a, b"
