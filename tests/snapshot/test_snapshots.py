"""Which of a project's files are stored in the snapshot, copied when a task starts, or linked."""

import os
import site
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from lengen_hpc.errors import InputError
from lengen_hpc.snapshot import scan
from lengen_hpc.snapshot.assembly import submitted_tree
from lengen_hpc.snapshot.file_states import FolderCache
from lengen_hpc.snapshot.frozen import take_snapshot
from lengen_hpc.snapshot.permissions import Access
from lengen_hpc.spec.paths import PATH_KEYS
from lengen_hpc.spec.resources import Resources
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.folder import SweepFolder

LARGE = 10_000_001


@pytest.fixture
def top(tmp_path, monkeypatch):
    (top := tmp_path / "project").mkdir()
    monkeypatch.chdir(top)
    monkeypatch.syspath_prepend(top)
    write({"lab.py": ""})
    return top


def write(files):
    for name, content in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else "")
        if isinstance(content, int):
            os.truncate(path, content)


def snapshot_of(files=None, study="lab:run", git=False, **params):
    write(files or {})
    if git:
        subprocess.run(["git", "init", "--quiet"], check=True)
    sys.path_importer_cache.clear()
    blocks = {"grid": {}, "exclude": [], "include": [], "resources": Resources()}
    blocks |= {key: params.pop(key) for key in (*PATH_KEYS, "program") if key in params}
    spec = Spec(study=study, params=params, **blocks)
    return take_snapshot(spec, SweepFolder(Path.cwd(), "s"))


def kinds(snapshot):
    """Return what a task would get of each file of the project, and of each linked folder."""
    tree = submitted_tree(SweepFolder(Path.cwd(), "s"), Path("/unused"), snapshot.layout)
    return {
        tree.name(path): "frozen" if entry.is_frozen else entry.kind
        for path, entry in tree.entries.items()
        if entry.kind != "folder" and path.is_relative_to(tree.top) and path.name != "lab.py"
    }


def test_each_kind_of_file_is_frozen_copied_linked_or_left_out(top, monkeypatch):
    monkeypatch.setattr(scan, "MAX_DATA_FILES", 4)
    expected = {
        **dict.fromkeys([".gitignore", ".env", "conf/a.yaml", "checkpoints/best.pt"], "frozen"),
        **dict.fromkeys(["out/small.pt", "data/labels.csv", "slurm-12.out"], "file"),
        **dict.fromkeys(["out/large.pt", "data/images"], "data"),
        **dict.fromkeys(["checkpoints/old", "analysis/old"], "link"),
        **dict.fromkeys(["env", "data/cache"], "exempt"),
    }
    files = {name: "" for name, kind in expected.items() if kind in ("frozen", "file")}
    files |= {f"{folder}/{n}": "" for folder in ("data/images", "wandb", "old") for n in range(5)}
    files |= {"out/large.pt": LARGE, ".gitignore": "out/\ndata/", "__pycache__/lab.pyc": ""}
    files |= {"checkpoints/old/manifest.json": "", "analysis/old/runs.csv": ""}
    files |= {"env/pyvenv.cfg": "", ".mypy_cache/a": "", "target/CACHEDIR.TAG": "", "conf/b": ""}
    keys = {"data": ["out/large.pt", "data/images", "data/labels.csv"], "omit": ["old", "conf/b"]}
    assert kinds(snapshot_of(files, git=True, shared=["data/cache"], **keys)) == expected


def test_what_is_too_large_is_asked_about_with_its_size_and_lines_to_paste(top, load):
    files = {"out/ckpt.pt": LARGE, "out/small": "", **{f".cache/{n}": "a" for n in range(1001)}}
    with pytest.raises(InputError) as refusal:
        snapshot_of(files)
    lines = str(refusal.value).splitlines()
    assert lines[1:3] == ["  .cache       1.0 kB in 1001 files", "  out/ckpt.pt  10.0 MB"]
    for line, key in zip(lines[4:7], ("data", "shared", "omit"), strict=True):
        paths = getattr(load(f"command: echo\n{line.strip()}").spec, key)
        assert kinds(snapshot_of(**{key: paths}))["out/small"] == "frozen"


def test_a_study_that_only_takes_components_is_not_asked(top):
    assert kinds(snapshot_of({"big.bin": LARGE}, "sorting", model="lab:build"))["big.bin"] == "link"


def test_a_program_that_the_command_names_is_never_omitted(top):
    files = {"target/CACHEDIR.TAG": "", "target/release/train": "", "target/release/other": ""}
    write(files | {"run.sh": "build/tool --fast", "build/tool": "", "build/tool.o": ""})
    for name in ("target/release/train", "build/tool"):
        Path(name).chmod(0o755)
    program = {"command": ["sh", "run.sh", "target/release/train"]}
    found = kinds(snapshot_of({}, "command", program=program, omit=["build"]))
    assert set(found) == {"run.sh", "target/release/train", "build/tool"}


def test_data_that_is_not_there_is_refused_unless_it_may_be_on_the_nodes(top):
    with pytest.raises(InputError, match=r"lists datsets under `data`, but .* does not exist"):
        snapshot_of(data=["datsets"])
    assert snapshot_of(data=["/local/of/the/nodes"]).layout.data == ["/local/of/the/nodes"]


def test_a_file_that_appears_after_the_submit_is_there_only_if_git_ignores_it(top):
    snapshot = snapshot_of({".gitignore": "*.bin", "gone.txt": ""}, git=True)
    write({"new/a.bin": "", "new/b.py": ""})
    Path("gone.txt").unlink()
    assert kinds(snapshot) == {".gitignore": "frozen", "gone.txt": "frozen", "new/a.bin": "file"}


def test_the_version_follows_content_and_permissions_and_not_our_outputs(top):
    before = snapshot_of({"a.txt": "1"}).version
    os.utime("a.txt", (5, 5))
    assert snapshot_of({"checkpoints/s/x": "", "analysis/s/x": "", "a.log": ""}).version == before
    Path("a.txt").chmod(0o600)
    assert len({before, snapshot_of().version, snapshot_of({"a.txt": "2"}).version}) == 3


def test_the_whole_repository_is_the_project_of_a_folder_within_it(top, monkeypatch):
    snapshot_of({"experiments/a.txt": "", "configs/small.json": ""}, git=True)
    monkeypatch.chdir("experiments")
    assert kinds(snapshot_of()) == {"a.txt": "frozen", "../configs/small.json": "frozen"}


def test_a_module_of_the_spec_is_frozen_even_if_git_ignores_it(top):
    assert "project/lab.py" in snapshot_of({".gitignore": "*"}, git=True).files


def test_a_built_in_study_has_a_project_only_for_a_parameter_that_names_it(top, monkeypatch):
    monkeypatch.setattr(site, "getsitepackages", lambda: [Path(pytest.__file__).parents[1]])
    assert snapshot_of({}, "sorting", a="pytest:main", b="json:load", c="no:such").layout is None
    assert "project/lab.py" in snapshot_of({}, "sorting", model="lab:build").files


def test_an_installed_study_is_frozen_without_the_libraries_beside_it(top, monkeypatch):
    write({"../packages/own_study.py": "", "../packages/library.py": ""})
    monkeypatch.syspath_prepend(top.with_name("packages"))
    monkeypatch.setattr(site, "getsitepackages", lambda: [top.with_name("packages")])
    files = snapshot_of({}, "own_study:run").files
    assert [name for name in files if name.startswith("project2/")] == ["project2/own_study.py"]


def test_beyond_the_limits_data_is_linked_first_and_ignored_parts_are_asked_about(top, monkeypatch):
    monkeypatch.setattr(scan, "MAX_BYTES", 30_000)
    files = {".gitignore": "out/", "out/a": 15_000, "fork/a.py": 20_000}
    with pytest.raises(InputError, match=r"copy:\n  out  15.0 kB in 1 file\nPut"):
        snapshot_of(files, git=True)
    found = kinds(snapshot_of(data=["out"]))
    assert (found["out"], found["fork/a.py"]) == ("data", "frozen")


def test_a_project_that_cannot_be_made_to_fit_is_refused(top, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 5)
    with pytest.raises(InputError, match="project is too large to copy"):
        snapshot_of({f"{number}.txt": "" for number in range(9)})


def test_copies_keep_permissions_and_nothing_leaves_a_private_place(top):
    write({"own/notes.txt": "", "../vault/key": "hush", "../vault/lib/a.py": "", "../lib/b.py": ""})
    for name, mode in {"own": 0o750, "own/notes.txt": 0o640, "../vault": 0o700}.items():
        Path(name).chmod(mode)
    for name in ("vault/key", "vault/lib", "lib"):
        Path(name.replace("/", "_")).symlink_to(f"../{name}")
    Path("loop").symlink_to("..")
    top.parent.chmod(0o700)
    snapshot = snapshot_of()
    snapshot.write(folder := SweepFolder(top, "s"))
    copy = folder.code(snapshot.version) / "project"
    modes = {
        str(path.relative_to(copy)): stat.S_IMODE(path.stat().st_mode) for path in copy.rglob("*")
    }
    assert (modes["own"], modes["own/notes.txt"], modes["vault_lib/a.py"]) == (0o750, 0o640, 0o600)
    assert "lib/b.py" in modes
    assert "vault_key" not in modes
    assert stat.S_IMODE(copy.stat().st_mode) == 0o700, "since a folder above the original is"


def test_another_group_gets_only_what_everybody_had():
    assert [Access(0o660, 7).mode_for(7), Access(0o664, 7).mode_for(8)] == [0o660, 0o644]
    assert Access(0o640, 7).mode_for(8) == 0o600


def test_a_linked_folder_changes_with_any_file_but_not_with_what_is_shared(top):
    def stamp(path, exempt):
        return FolderCache().stamp(path, exempt)

    write({"data/a/1": "x", "data/cache/1": ""})
    data, exempt = top / "data", [top / "data/cache"]
    first = stamp(data, exempt)
    write({"data/cache/2": "", "data/__pycache__/a.pyc": ""})
    assert stamp(data, exempt) == first
    os.utime("data/a/1", (5, 5))
    second = stamp(data, exempt)
    Path("data/a/1").rename("data/a/2")
    assert len({first, second, stamp(data, exempt)}) == 3


@pytest.mark.parametrize(
    ("value", "complaint"),
    [("[.]", "holds the whole project"), ("['data/*']", "plain paths"), ("a, b", "a list")],
)
@pytest.mark.parametrize("key", PATH_KEYS)
def test_the_three_keys_take_plain_paths(load, refusal, key, value, complaint):
    assert getattr(load(f"command: echo\n{key}: ./data/cache/").spec, key) == ["data/cache"]
    assert complaint in refusal(f"command: echo\n{key}: {value}")[0]


def test_a_path_has_one_key(refusal):
    assert "under both data and omit" in refusal("command: echo\ndata: [a]\nomit: [./a]")[0]
