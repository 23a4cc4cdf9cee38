"""No key, token or password reaches what is under `analysis/`."""

import pytest
from lengen_hpc.store.secrets import Secrets


@pytest.mark.parametrize(
    "command",
    [
        "env WANDB_API_KEY=hush python a.py",
        "env 'PGPASSWORD=hush hush' python a.py",
        "python a.py --hf-token hush --lr 1",
        "python a.py --apiKey=hush",
        "python a.py +db.password=hush",
        "python a.py --db postgres://me:hush@host/db",
        "python a.py --url 'https://host/a?x=1&access_token=hush&y=2'",
        "python a.py --header 'Authorization: Bearer hush'",
        """python a.py '{{"secret": "hush"}}'""",
        """sh -c 'export HF_TOKEN="hush hush"; python a.py --key hush'""",
        "python a.py hf_hushhushhushhushhushhush",
    ],
)
def test_a_secret_in_a_command_is_masked(command):
    masked = Secrets().in_command(command)
    assert "hush" not in masked
    assert "python a.py" in masked


def test_what_only_looks_like_a_secret_stays():
    command = "python a.py --max_tokens 5 --eos_token '</s>' --sort-key length --use_token --lr 1"
    assert Secrets().in_command(command) == command
    values = {"pad_token": "<pad>", "key": 3, "tokenizer": "bpe", "passkey": "on", "token": None}
    assert Secrets().in_parameter("", values) == values


def test_different_secrets_stay_different():
    secrets = Secrets()
    assert secrets.in_parameter("api_key", ["a", "b", "a"]) == ["***", "***1", "***"]


@pytest.mark.slow
def test_no_file_of_the_analysis_has_a_secret(project):
    project.write(
        "train.py",
        """
        import sys
        if sys.argv[-1] == "3":
            sys.exit(f"refused {sys.argv}")
        print("x", len(sys.argv[2]))
        """,
    )
    command = "python train.py --token {t} --password=hush-0 {api_key} {seed}"
    grid = {"api_key": ["hush-1", "hush-2"], "seed": [1, 3]}
    spec = {"command": command, "params": {"t": "hush-t"}, "grid": grid, "metrics": {"x": "x (.+)"}}
    project.run("submit", project.spec("mine", None, **spec), "--workers", 1, status=1)
    project.run("aggregate", "mine", "--tensorboard")
    paths = list((project.path / "analysis").rglob("*"))
    assert [
        p for p in paths if "hush" in p.name or (p.is_file() and b"hush" in p.read_bytes())
    ] == []
    assert [row["mean_x"] for row in project.table("mine", "summary")] == ["6.0"] * 2
