"""A stage's private copy of its parent's folder, which keeps the stage from altering the parent.

A stage is a task that starts from the output of another task, its parent. While the stage runs, the
copy is complete. Between attempts, the copy holds only the files that the stage has changed. When
the stage is done, the changed files move to the stage's own folder, and a link to the parent
replaces the copy.
"""

import filecmp
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lengen_hpc.store.files import TEMPORARY, rename_with_time, temporary_sibling
from lengen_hpc.store.task_files import COPY, PREVIOUS, RECORDS

# Files up to this size are compared by content. A small file may be rewritten within one tick of
# the file system's clock, so its time proves nothing.
MOST_BYTES_COMPARED = 2**20


@dataclass(frozen=True)
class ParentCopy:
    sweep: Path
    parent: Path
    own: Path
    """The stage's folder. `sweep` and `parent` are the folders of the sweep and the parent task."""

    @property
    def path(self) -> Path:
        return self.own / PREVIOUS / self.parent.name

    def fill(self) -> Path:
        """Copy the parent task's files, keeping any already in the copy. Return the copy's path."""
        if self.path.is_symlink():
            self.path.unlink()
        self.path.mkdir(parents=True, exist_ok=True)
        self._copy(self.parent, self.path)
        return self.path

    def changed_files(self) -> list[Path]:
        """Return the relative paths of the copy's files that differ from the parent task's."""
        return [name for name in self._files() if not self._is_unchanged(name)]

    def prune(self) -> None:
        """Remove from the copy the files that are identical to the parent task's."""
        for name in filter(self._is_unchanged, list(self._files())):
            (self.path / name).unlink()

    def adopt_changes(self) -> list[Path]:
        """Move the copy's changed files into the task's own folder, and return their names.

        The copy is then replaced by a link to the parent task's folder.
        """
        changed, moved = self.changed_files(), {}
        for name in changed:
            target = self.own / name
            if name.parts[0] in RECORDS or os.path.lexists(target):
                target = self.own / f"{name.parts[0]}.from-previous" / Path(*name.parts[1:])
                if os.path.lexists(target):
                    rename_with_time(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(target)
            moved[os.path.realpath(self.path / name)] = target
        if moved:
            self._redirect_links(moved)
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
            # What the stage has saved may hold paths into the copy.
            self.path.symlink_to(os.path.relpath(self.parent, self.path.parent))
        return changed

    def _redirect_links(self, moved: dict[str, Path]) -> None:
        """Update the task's symlinks to files that have moved. `moved` maps old paths to new."""
        for link in filter(Path.is_symlink, _walk(self.own)):
            if target := moved.get(os.path.realpath(link)):
                link.unlink()
                link.symlink_to(os.path.relpath(target, link.parent))

    def _copy(self, source: Path, target: Path, ancestors: tuple[Path, ...] = ()) -> None:
        sweep, ancestors = self.sweep.resolve(), (*ancestors, source.resolve())
        for path in source.iterdir():
            copy = target / path.name
            if path.name in (COPY, PREVIOUS) or (os.path.lexists(copy) and not copy.is_dir()):
                continue
            # A link into a task's folder would let the stage write there, so it is followed.
            real = Path(os.path.realpath(path))
            if path.is_symlink() and not real.is_relative_to(sweep):
                if not os.path.lexists(copy):
                    copy.symlink_to(real)
            elif real.is_dir() and real not in ancestors:
                copy.mkdir(exist_ok=True)
                self._copy(path, copy, ancestors)
            elif real.is_file():
                draft = temporary_sibling(copy)
                shutil.copy2(real, draft)
                draft.rename(copy)

    def _files(self) -> Iterator[Path]:
        return (path.relative_to(self.path) for path in files_of(self.path))

    def _is_unchanged(self, name: Path) -> bool:
        copy, original = self.path / name, self.parent / name
        if copy.is_symlink():
            return os.path.realpath(copy) == os.path.realpath(original)
        if not (copy.is_file() and original.is_file()):
            return False
        filecmp.clear_cache()
        return filecmp.cmp(copy, original, shallow=copy.stat().st_size > MOST_BYTES_COMPARED)


def files_of(copy: Path) -> Iterator[Path]:
    """Yield the files and links in the folder `copy`, or nothing if `copy` is itself a symlink."""
    paths = () if copy.is_symlink() else _walk(copy)
    return (path for path in paths if not path.match(TEMPORARY))


def _walk(top: Path) -> Iterator[Path]:
    """Yield the files and links under a folder, skipping `.copy` and `.previous` folders."""
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in (COPY, PREVIOUS)]
        links = (name for name in folders if Path(parent, name).is_symlink())
        yield from (Path(parent, name) for name in (*files, *links))
