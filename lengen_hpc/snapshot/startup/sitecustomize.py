"""Makes a Python import from the task's copy of the project, and log what it reads.

It also runs in the Pythons of other environments, which lack our package and may be as old as 3.8.
It delays every start, so it imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from typing import Any

SETTINGS_VARIABLE = "LENGEN_COPY_SETTINGS"
THREADS_VARIABLE = "LENGEN_THREADS"
MARSHAL_VERSION = 2
# After this many files, only their folders are logged, so that reading a data set stays fast.
MAX_LOGGED_FILES = 1000
# These list every folder of sys.path, and use only what is asked for by name.
IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkg_resources")
LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", os.path.dirname(os.__file__) + "/")
NEVER_WATCHED = (*LIBRARY_FOLDERS, "/__pycache__/", "/.git/")


def write_log(log: str, kind: str, path: str, detail: Any = None) -> None:
    # Opened each time, since a program may close every descriptor.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, marshal.dumps((kind, path, detail), MARSHAL_VERSION))
    finally:
        os.close(descriptor)


class Locations:
    """Maps between the originals and the copy, in which the folder `copy` stands for `base`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._base, self._copy = _folders([settings["base"], settings["copy"]])
        self._projects, self._unwatched = map(_folders, (settings["tops"], settings["unwatched"]))

    def original(self, path: str) -> tuple[str, bool]:
        """Return the absolute path that `path` stands for, and whether it is the project's."""
        path = os.path.abspath(path)
        if (path + "/").startswith(self._copy):
            return os.path.normpath(self._base + path[len(self._copy) :]), True
        return path, (path + "/").startswith(self._projects)

    def is_watched(self, original: str) -> bool:
        folder = original + "/"
        return not (folder.startswith(self._unwatched) or any(it in folder for it in NEVER_WATCHED))

    def copy_of(self, path: str) -> str | None:
        """Return the copy of a path, or None if it does not lead to one of the originals."""
        for each in (os.path.abspath(path), os.path.realpath(path)):
            if (each + "/").startswith(self._copy):
                return None
            if (each + "/").startswith(self._projects) and self.is_watched(each):
                return os.path.normpath(self._copy + each[len(self._base) :])
        return None


class Importer:
    """Redirects imports from the originals to the copy, however they came to be importable."""

    def __init__(self, locations: Locations, on_missing: Callable[[str], None]) -> None:
        self._locations, self._on_missing = locations, on_missing

    def install(self) -> None:
        sys.path_hooks.insert(0, self._finder_for)
        sys.path_importer_cache.clear()
        # After the search of sys.path, and before the finders that editable installs append.
        sys.meta_path.insert(sys.meta_path.index(_path_finder()) + 1, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path, target) for it in later if hasattr(it, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:
            for folder in sys.path if path is None else path:
                self._on_missing(os.path.join(folder, name.rpartition(".")[2] + ".py"))
        elif spec.has_location and (copy := self._locations.copy_of(str(spec.origin))):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, copy)
        return spec

    def _finder_for(self, entry: str) -> Any:
        if copy := self._locations.copy_of(entry):
            return _path_finder()._path_importer_cache(copy)
        raise ImportError(f"{entry} is not a folder of the project")


class Recorder:
    """Logs the files, folders and programs that this process uses, from Python's audit events."""

    def __init__(self, locations: Locations, settings: dict[str, Any]) -> None:
        self._locations, self._log = locations, settings["log"]
        self._named = set(settings["named"])
        self._named_folders = {os.path.dirname(path) for path in self._named}
        self._logged: set[str] = set()
        self._seen: set[str] = set()
        """Paths that need no second look, as the program wrote them. Folders end with a slash."""

    def install(self) -> None:
        seen = self._seen
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "exec": self._on_exec,
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "os.chdir": lambda _: seen.clear(),
            "os.system": lambda line: self._on_start(["sh", "-c", line]),
            "os.exec": lambda _, words, *__: self._on_start(words),
            "os.posix_spawn": lambda _, words, *__: self._on_start(words),
            "subprocess.Popen": lambda _, words, folder, *__: self._on_start(words, folder),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event not in handlers:
                return
            path = arguments[0]
            if event == "open" and type(path) is str and path[: path.rfind("/") + 1] in seen:
                return
            try:  # noqa: SIM105  (contextlib is not loaded yet)
                handlers[event](*arguments)
            except (OSError, TypeError, ValueError):
                pass  # Such as a descriptor in place of a path. The program's call must go on.

        sys.addaudithook(hook)

    def log_missing(self, path: str) -> None:
        original, is_own = self._locations.original(path)
        if is_own and self._locations.is_watched(original):
            self._log_file(self._locations.copy_of(path) or path, original)

    def _on_open(self, path: Any, _: object, flags: int) -> None:
        path = os.fsdecode(path)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._seen.add(path)  # Whatever it reads there later is its own.
        if path in self._seen or flags & os.O_WRONLY:
            return
        original, is_own = self._locations.original(path)
        folder, written = os.path.dirname(original), path[: path.rfind("/") + 1]
        if not (is_own and self._locations.is_watched(folder)):
            if original in self._named:
                self._log_file(path, original)
            self._seen.add(path if folder in self._named_folders else written)
        elif len(self._logged) < MAX_LOGGED_FILES:
            self._log_file(path, original)
            self._seen.add(path)
        else:
            write_log(self._log, "folder", folder)
            self._seen.add(written)

    def _on_exec(self, code: Any) -> None:
        """Log a module, which need not be opened if it is cached, and may be anywhere."""
        if (path := getattr(code, "co_filename", "")).endswith(".py"):
            original, _ = self._locations.original(path)
            if self._locations.is_watched(original):
                self._log_file(path, original)

    def _on_list(self, path: Any) -> None:
        if not sys._getframe(2).f_globals.get("__name__", "").startswith(IMPORT_MACHINERY):
            original, is_own = self._locations.original(os.fsdecode(path or "."))
            if is_own and self._locations.is_watched(original):
                write_log(self._log, "listing", original)

    def _on_start(self, words: Iterable[Any], folder: Any = None) -> None:
        original, _ = self._locations.original(os.fsdecode(folder or "."))
        write_log(self._log, "child", original, [os.fsdecode(word) for word in words])

    def _log_file(self, path: str, original: str) -> None:
        if original not in self._logged:
            self._logged.add(original)
            found = os.stat(path) if os.path.exists(path) else None
            kind = "original" if os.path.abspath(path) == original else "file"
            write_log(self._log, kind, original, found and (found.st_size, found.st_mtime_ns))


def watch(settings: dict[str, Any]) -> None:
    """Import from the copy, and log what is read, from now on."""
    locations = Locations(settings)
    recorder = Recorder(locations, settings)
    Importer(locations, recorder.log_missing).install()
    recorder.install()


def _folders(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(path.rstrip("/") + "/" for path in paths)


def _path_finder() -> Any:
    return sys.modules["_frozen_importlib_external"].PathFinder


def _share_threads() -> None:
    """In one of torchrun's workers, take a share of the task's threads, and not all of them."""
    workers, threads = os.environ.get("LOCAL_WORLD_SIZE", ""), os.environ.get(THREADS_VARIABLE)
    if workers.isdecimal() and threads and threads == os.environ.get("OMP_NUM_THREADS"):
        share = str(max(1, int(threads) // max(1, int(workers))))
        os.environ.update(OMP_NUM_THREADS=share, MKL_NUM_THREADS=share)


def _start() -> None:
    _share_threads()
    if os.path.exists(path := os.environ.get(SETTINGS_VARIABLE, "")):
        with open(path, "rb") as file:
            settings = marshal.load(file)
        write_log(settings["log"], "python", "", getattr(sys, "orig_argv", [])[1:])
        watch(settings)
    # This module hides the environment's own `sitecustomize`, if it has one.
    others = [entry for entry in sys.path if not entry.endswith("/lengen_hpc/snapshot/startup")]
    if spec := _path_finder().find_spec(__name__, others):
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _start()
