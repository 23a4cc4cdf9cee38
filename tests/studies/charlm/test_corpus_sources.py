"""Where a corpus comes from, and every way in which it can be wrong."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from lengen_hpc import api
from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.studies.texts import read_stored_text
from project import VERSE

HASH = hashlib.sha256(VERSE.encode()).hexdigest()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a web server of our own, which has `verse.txt`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    (folder / "verse.txt").write_text(VERSE)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def spec(corpus, more=""):
    return f"study: charlm\nparams:\n  corpus: {corpus}\n  {more}"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "is not a file or a folder"),
        (b"", "is empty"),
        (b" \n", "is empty"),
        (b"a" * 1280, "is too short: it has 1,280"),
        ("é".encode() * 1280, "is too short: it has 1,280 characters"),
        (b"fine\ncaf\xe9" * 999, "is not UTF-8 text: line 2"),
        ("text".encode("utf-16-le") * 999, "is not UTF-8 text: it has NUL bytes"),
    ],
    ids=["missing", "empty", "blank", "short", "short in characters", "Latin-1", "UTF-16"],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, refusal, content, complaint):
    if content is not None:
        (tmp_path / "my.txt").write_bytes(content)
    (line,) = refusal(spec("my.txt"))
    assert line.startswith(f'spec.yaml:3: corpus "my.txt" {complaint}')


def test_a_corpus_counts_by_its_content_and_can_be_an_axis(tmp_path, load):
    for name, text in {"a.txt": VERSE, "b.txt": VERSE, "c.txt": "x" * 1281}.items():
        (tmp_path / name).write_text(text)
    first, other = load("study: charlm\ngrid: {corpus: [a.txt, b.txt, c.txt]}").tasks
    assert (first.corpus, first.corpus_sha256, other.corpus) == ("a.txt", HASH, "c.txt")
    assert load(spec("b.txt")).tasks[0].key() == first.key()
    (tmp_path / "b.txt").write_text(VERSE + "!")
    assert load(spec("b.txt")).tasks[0].key() != first.key()


def test_a_folder_is_its_text_files_in_order(tmp_path, load, refusal):
    (folder := tmp_path / "texts").mkdir()
    assert "is a folder with no .txt files" in refusal(spec("texts"))[0]
    for name, text in {"2.txt": "last", "1.txt": VERSE, "notes.md": "no", ".x.txt": ""}.items():
        (folder / name).write_text(text)
    loaded = load(spec("texts"))
    assert list(loaded.study.prepare(loaded.tasks, tmp_path).values()) == [
        f"{VERSE}\0last".encode()
    ]
    (folder / "3.txt").write_bytes(b"\xff")
    assert "holds 3.txt, which is not UTF-8 text" in refusal(spec("texts"))[0]


def test_a_url_is_fetched_once_and_again_if_its_copy_is_damaged(tmp_path, load, site):
    def prepare():
        loaded = load(spec(f"{site}/verse.txt", f"corpus_sha256: {HASH.upper()}"))
        return loaded.study.prepare(loaded.tasks, tmp_path)

    assert prepare() == {f"{HASH}.txt": VERSE.encode()}
    (tmp_path / f"{HASH}.txt").write_text(VERSE[1:])
    with pytest.raises(DamagedFileError, match="run `resume` to restore it"):
        read_stored_text(tmp_path, HASH)
    assert prepare() == {f"{HASH}.txt": VERSE.encode()}
    (tmp_path / f"{HASH}.txt").write_text(VERSE)
    (tmp_path / "site/verse.txt").unlink()
    assert prepare() == {}


@pytest.mark.parametrize(
    ("name", "more", "complaint"),
    [
        ("verse.txt", "", "is a URL, so it needs corpus_sha256"),
        ("verse.txt", "corpus_sha256: abc", "is not a SHA-256 hash"),
        (
            "verse.txt",
            f"corpus_sha256: {'a' * 64}",
            f"has the SHA-256 hash {HASH}, but corpus_sha256 is a",
        ),
        ("gone.txt", f"corpus_sha256: {HASH}", "cannot be fetched from .*404.* `corpus: PATH`"),
        ("verse.txt", f"corpus_sha256: {HASH}\n  train_length: 999", "is too short"),
    ],
    ids=["no hash", "no real hash", "another hash", "not found", "short"],
)
def test_a_bad_url_is_refused_at_submit_and_leaves_no_trace(tmp_path, site, name, more, complaint):
    (path := tmp_path / "spec.yaml").write_text(spec(f"{site}/{name}", more))
    with pytest.raises(InputError, match=complaint):
        api.submit(path, root=tmp_path / "root", local=True)
    assert not (tmp_path / "root").exists()
