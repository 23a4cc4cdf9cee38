"""No key, token or password reaches what is under `analysis/`."""

import pytest

from lengen_hpc.store.secrets import Secrets, is_secret_variable


@pytest.mark.parametrize(
    "command",
    [
        "env WANDB_API_KEY=hush4567 python a.py",
        "env 'PGPASSWORD=hush4567 hush4567' python a.py",
        "python a.py --hf-token hush4567 --lr 1",
        "python a.py --apiKey=hush4567",
        "python a.py +db.password=hush4567",
        "python a.py --db postgres://me:hush4567@host/db",
        "python a.py --url 'https://host/a?x=1&access_token=hush4567&y=2'",
        "python a.py --header 'Authorization: Bearer hush4567'",
        """python a.py '{{"secret": "hush4567"}}'""",
        """sh -c 'export HF_TOKEN="hush4567 hush4567"; python a.py --key hush4567'""",
        "python a.py hf_hushhushhushhushhushhush",
    ],
)
def test_a_secret_in_a_command_is_masked(command):
    masked = Secrets().in_command(command)
    assert "hush4567" not in masked
    assert "python a.py" in masked


def test_what_only_looks_like_a_secret_stays():
    command = "python a.py --max_tokens 5 --eos_token '</s>' --sort-key length --use_token --lr 1"
    assert Secrets().in_command(command) == command
    values = {"pad_token": "<pad>", "key": 3, "tokenizer": "bpe", "passkey": "on", "token": None}
    assert Secrets().in_parameter("", values) == values


def test_different_secrets_stay_different():
    secrets = Secrets()
    assert secrets.in_parameter("api_key", ["a" * 8, "b" * 8, "a" * 8]) == ["***", "***1", "***"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_key_wandb", "0123456789abcdef"),
        ("TOKEN_FOR_UPLOADS", "x81Kq0zz7Lmn2"),
        ("bot_token", "correct-horse-battery"),
        ("db_password", "1234"),
        ("DB_PWD", "swordfish"),
        ("repo", "https://a1b2c3d4e5f6g7h8i9@host/x.git"),
        ("note", "use ghp_" + "a1" * 12),
    ],
)
def test_a_value_is_a_secret_by_its_name_or_its_form(name, value):
    assert "***" in Secrets().in_parameter(name, value)
    assert is_secret_variable(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pause_token", "dot"),
        ("pause_token", "thinking"),
        ("eos_token", "<|endoftext|>"),
        ("tokenizer", "bert-base-uncased"),
        ("token_mixer", "flash_attention_2"),
        ("secret_position", "beginning"),
        ("forward_pass", "fused"),
        ("api_key", "1234567890"),
        ("PWD", "/home/someone/project"),
        ("credentials", __file__),
        ("repo", "ssh://git@host/x.git"),
        ("use_password", "false"),
    ],
)
def test_these_are_no_secrets(name, value):
    assert Secrets().in_parameter(name, value) == value
    assert not is_secret_variable(name, value)


@pytest.mark.slow
def test_a_secret_of_the_environment_is_stored_nowhere_and_shown_nowhere(project):
    project.environment |= {"HF_TOKEN": "hush0123456789", "UPLOAD_SECRET": "hushabcdefgh"}
    code = """
        import os
        def run(seed: int, tag: str):
            print(token := os.environ["HF_TOKEN"])
            assert seed == 1, f"refused {token}"
            return {"x": 1, "config": {"sent": token}}
        """
    spec = project.study(code, grid={"seed": [1, 2]}, params={"tag": "a-hushabcdefgh"})
    project.run("submit", spec, "--workers", 1, status=1)
    assert project.causes("mine")[1] == "AssertionError: refused ***"
    assert holding(project.path / "checkpoints", "hush0") == []
    project.reset_environment()
    project.run("aggregate", "mine")
    assert holding(project.path / "analysis", "hush") == []
    assert project.table("mine", "runs")[0]["tag"] == "a-***"


@pytest.mark.slow
def test_neither_git_nor_pull_takes_an_ignored_file_of_keys(project, tmp_path):
    project.git("init", "--quiet")
    project.write(".gitignore", "keys.py")
    project.write("keys.py", "KEY = 'hush0123456789'")
    project.run("submit", project.study("import keys\ndef run(): return {'x': 1}"))
    assert holding(project.path / "checkpoints", "hush")
    assert "checkpoints" not in project.git("status", "--porcelain", "--untracked-files=all")
    project.run("pull", project.path, "--root", tmp_path / "pulled")
    assert holding(tmp_path / "pulled", "hush") == []
    project.write("keys.py", "KEY = 'hush9876543210'")
    assert "+ KEY = ***" in (refusal := project.run("resume", "mine", status=2).stderr)
    assert "hush" not in refusal


def holding(folder, text):
    return [
        path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()
    ]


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
    command = "python train.py --token {t} --password=hush4567-0 {api_key} {seed}"
    grid = {"api_key": ["hush4567-1", "hush4567-2"], "seed": [1, 3]}
    spec = {
        "command": command,
        "params": {"t": "hush4567-t"},
        "grid": grid,
        "metrics": {"x": "x (.+)"},
    }
    project.run("submit", project.spec("mine", None, **spec), "--workers", 1, status=1)
    project.run("aggregate", "mine", "--tensorboard")
    paths = list((project.path / "analysis").rglob("*"))
    assert [
        p for p in paths if "hush4567" in p.name or (p.is_file() and b"hush4567" in p.read_bytes())
    ] == []
    assert [row["mean_x"] for row in project.table("mine", "summary")] == ["10.0"] * 2
