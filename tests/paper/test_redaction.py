"""What an anonymous export takes for its author, and what it leaves alone."""

import bz2
import gzip
import io
import lzma
import zipfile

import pytest

from lengen_hpc.archive.identities import Identities
from lengen_hpc.archive.redaction import Redactor
from lengen_hpc.archive.scanning import CHUNK_BYTES, find_in_file
from lengen_hpc.store.secrets import Secrets

COMMIT = "0123abc" + "d" * 33
IDENTITIES = Identities(
    paths={
        "/home/adam": "/anonymous/home",
        "/home/adam/paper": "/anonymous/project",
        "/work": "/w",
    },
    users=frozenset({"adam", "quillon", "ada"}),
    hosts=frozenset({"gpu", "node17"}),
    authors=frozenset({"Some Author"}),
    commits=frozenset({COMMIT}),
)


@pytest.fixture
def redactor():
    return Redactor(
        Secrets(["s3cr3t-value", "training"]), IDENTITIES, "adam gpu training", "ada = 1"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/adam/paper/data", "/anonymous/project/data"),
        ("/mnt/home/adam/x", "/mnt/anonymous/home/x"),
        ("cd /work/x", "cd /w/x"),
        ("/scratch/ada", "/scratch/anonymous"),
        ("https://wandb.ai/adam/run", "https://wandb.ai/anonymous/run"),
        (
            "~adam/x adam@uni.example ssh me@gpu",
            "~anonymous/x anonymous@uni.example ssh me@anonymous",
        ),
        ('user=adam, "owner": "ada"', 'user=anonymous, "owner": "anonymous"'),
        ("Quillon's run_quillon_2", "anonymous's run_anonymous_2"),
        ("on node17, by some author", "on anonymous-host, by anonymous"),
        ("v1-3-g0123abc and 0123abcdd", "v1-3-anonymous-commit and anonymous-commit"),
        ("with s3cr3t-value", "with ***"),
    ],
)
def test_an_identity_is_replaced(redactor, text, expected):
    assert redactor.text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "optimizer=adam, on the gpu, in training",
        "data/adam/x and f(x)/ada(y)",
        "/home/adamant /workspace my/work node170 0123abce",
    ],
)
def test_an_ordinary_word_is_left_alone(redactor, text):
    assert redactor.text(text) == text
    assert redactor.find(text) is None


def test_a_parameter_is_cleaned_by_its_name_and_a_metrics_pattern_is_not(redactor):
    kept = {"optimizer": "adam", "metric_patterns": {"tokens": "tokens: ([0-9.]+)"}}
    cleaned = redactor.parameters(kept | {"wandb": {"entity": "adam", "api_key": "abcd1234efgh"}})
    assert cleaned == kept | {"wandb": {"entity": "anonymous", "api_key": "***"}}


@pytest.mark.parametrize(
    "line",
    [
        "key = jax.random.PRNGKey(0)",
        "token = tokenizer.encode(text)",
        "password = os.environ['DB_PASSWORD']",
        "api_key = 'WANDB_API_KEY'",
        "key = 'attention_mask'",
    ],
)
def test_code_that_only_mentions_a_secret_is_not_changed(line):
    assert Secrets().in_source(line, is_python=True) == line


def test_a_secret_in_code_keeps_its_quotes():
    assert (
        Secrets().in_source('login(password="hunter22")', is_python=True) == 'login(password="***")'
    )
    assert Secrets().in_source("api_key: abcd1234efgh\n", is_python=False) == "api_key: ***\n"


def zipped(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("inner", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda content: bytes(CHUNK_BYTES - 105) + content,
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zipped,
        lambda content: zipped(gzip.compress(content), zipfile.ZIP_STORED),
    ],
)
def test_a_name_is_found_across_chunks_and_in_compressed_files(redactor, pack):
    def find(name):
        return find_in_file(io.BytesIO(pack(b"x" * 100 + name + b"x" * 100)), redactor.literals())

    assert find(b"Quillon").kind == "a user name"
    assert find(b"Someone") is None
