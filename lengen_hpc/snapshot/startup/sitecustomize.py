"""Makes a Python import from the task's copy of the project, and log what it uses.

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
    from types import FrameType
    from typing import Any

SETTINGS_VARIABLE = "LENGEN_COPY_SETTINGS"
STARTUP_VARIABLE = "LENGEN_STARTUP"
"""Has this module's folder. Our `.pth` file puts it on `sys.path`, whatever PYTHONPATH says."""
PARENT_VARIABLE = "LENGEN_HAS_PYTHON_PARENT"
THREADS_VARIABLE = "LENGEN_THREADS"
MARSHAL_VERSION = 2
# After this many files, only their folders are logged, so that reading a data set stays fast.
MAX_LOGGED_FILES = 1000
# These list every folder of sys.path, and use only what is asked for by name.
IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkg_resources")
# What these modules look up, they look up for their caller.
GO_BETWEENS = {"os", "posixpath", "genericpath", "pathlib", "glob", "string", "collections"}
GO_BETWEENS |= {"importlib", "_frozen_importlib", "_frozen_importlib_external"}
PRESENCE_TESTS = {"exists", "lexists", "isfile", "isdir", "islink", "_joinrealpath", "realpath"}
PRESENCE_TESTS |= {"is_file", "is_dir", "is_symlink", "resolve", "lstat"}
PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
LIBRARY_FOLDERS = (*PACKAGE_FOLDERS, os.path.dirname(os.__file__) + "/")
NEVER_WATCHED = (*LIBRARY_FOLDERS, "/__pycache__/", "/.git/")
ENVIRONMENT_PARTS = ("bin", "lib", "lib64", "share", "etc", "include", "conda-meta", "pyvenv.cfg")
OUR_SCIENCE = ("/lengen_hpc/training/", "/lengen_hpc/problems/", "/lengen_hpc/studies/")
WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND

_stat = os.stat


def write_log(log: str, kind: str, path: str, detail: Any = None) -> None:
    append(log, marshal.dumps((kind, path, detail), MARSHAL_VERSION))


def append(log: str, content: bytes) -> None:
    # Opened each time, since a program may close every descriptor.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, content)
    finally:
        os.close(descriptor)


def written_line(path: str, stamp: str = "") -> bytes:
    """Return the line that says that a task has written a file, in the sweep's list of those."""
    return f"{path!a} {stamp}\n".encode()


def state_of(path: str) -> tuple[int, int, int] | None:
    try:
        found = _stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Locations:
    """Maps between the originals and the copy, in which the folder `copy` stands for `base`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._base, self._copy = _folders([settings["base"], settings["copy"]])
        self._projects = _folders(settings["tops"])
        prefixes = {sys.prefix, sys.base_prefix}
        parts = _folders(f"{prefix}/{part}" for prefix in prefixes for part in ENVIRONMENT_PARTS)
        self._places: dict[str, bool] = {**dict.fromkeys(parts, False), **settings["places"]}
        self._prefixes = sorted(self._places, key=len, reverse=True)

    def is_in_copy(self, path: str) -> bool:
        return (os.path.abspath(path) + "/").startswith(self._copy)

    def original(self, path: str) -> str:
        """Return the absolute path that `path` stands for."""
        path = os.path.abspath(path)
        if (path + "/").startswith(self._copy):
            return os.path.normpath(self._base + path[len(self._copy) :])
        return path

    def is_watched(self, original: str) -> bool:
        """Return whether a task can depend on a path. The innermost known place decides."""
        folder = original + "/"
        if any(part in folder for part in NEVER_WATCHED):
            return False
        return self._places.get(next(filter(folder.startswith, self._prefixes), ""), True)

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

    def __init__(self, locations: Locations, on_missing: Callable[[str, Any], None]) -> None:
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
            self._on_missing(name, path)
        elif spec.has_location and (copy := self._locations.copy_of(str(spec.origin))):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, copy)
        return spec

    def _finder_for(self, entry: str) -> Any:
        if copy := self._locations.copy_of(entry):
            return _path_finder()._path_importer_cache(copy)
        raise ImportError(f"{entry} is not a folder of the project")


class ReadOnlyDataError(PermissionError):
    pass


class Watched:
    """Stands for a function of `os` that raises no audit event. Like it, it binds to no class."""

    __module__ = "os"

    def __init__(self, function: Any, on_call: Callable[[Any], None]) -> None:
        self._function, self._on_call, self.__name__ = function, on_call, function.__name__
        for ability in ("fd", "dir_fd", "follow_symlinks", "effective_ids"):
            if function in (known := getattr(os, f"supports_{ability}")):
                known.add(self)

    def __call__(self, path: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            self._on_call(path)
        return self._function(path, *arguments, **keywords)

    def __reduce__(self) -> str:
        return str(self.__name__)


class Recorder:
    """Logs the files, programs, libraries and variables that this process uses."""

    def __init__(self, locations: Locations, settings: dict[str, Any]) -> None:
        self._locations, self._settings, self._log = locations, settings, settings["log"]
        self._read_only, self._shared = map(_folders, (settings["read_only"], settings["exempt"]))
        self._logged: set[tuple[str, str]] = set()
        self._counts = {"file": 0, "status": 0, "lookup": 0, "write": 0}
        self._done: dict[str, set[str]] = {kind: set() for kind in self._counts}
        """Paths that need no second look, as the program wrote them. Folders end with a slash."""
        self._listed_names: dict[int, str] = {}
        """The very strings that listing the environment has given, by their ids."""
        self._is_users_file: dict[str, bool] = {}
        self._began = self._output_so_far()
        self._has_python_parent = PARENT_VARIABLE in os.environ

    def install(self) -> None:
        self.log("python", "", (getattr(sys, "orig_argv", [])[1:], self._began[0]))
        os.environ[PARENT_VARIABLE] = "1"
        for name in ("stat", "lstat", "access"):
            setattr(os, name, Watched(getattr(os, name), self._on_lookup))
        self._watch_variables()
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "exec": lambda code: self._on_module(getattr(code, "co_filename", "")),
            "import": lambda _, path, *__: self._on_module(path or ""),
            "sqlite3.connect": lambda path: self._on_open(path, None, os.O_RDWR),
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "os.mkdir": self._on_new_folder,
            "os.rename": self._on_rename,
            "os.remove": self._on_remove,
            "os.rmdir": self._on_remove,
            "shutil.rmtree": self._on_remove,
            "os.truncate": lambda path, _: self._on_write(os.fsdecode(path)),
            "os.chdir": self._on_chdir,
            "os.system": lambda line: self._on_start(["sh", "-c", line]),
            "os.exec": lambda _, words, *__: self._on_start(words),
            "os.posix_spawn": lambda _, words, *__: self._on_start(words),
            "subprocess.Popen": lambda _, words, folder, *__: self._on_start(words, folder),
            "sys.excepthook": lambda _, __, error, ___: self._on_crash(error),
        }
        read = self._done["file"]

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event not in handlers:
                return
            path = arguments[0]
            is_reading = event == "open" and type(path) is str and not arguments[2] & WRITING
            if is_reading and path[: path.rfind("/") + 1] in read:
                return
            try:
                handlers[event](*arguments)
            except ReadOnlyDataError:
                raise
            except (OSError, TypeError, ValueError):
                pass  # Such as a descriptor in place of a path. The program's call must go on.

        sys.addaudithook(hook)

    def log(self, kind: str, path: str, detail: Any = None) -> None:
        if (kind, path) not in self._logged:
            self._logged.add((kind, path))
            write_log(self._log, kind, path, detail)

    def log_missing(self, module: str, folders: Iterable[str] | None) -> None:
        if (is_users := self._is_called_by_user()) and folders is None:
            self.log("library", module, ("", True))
        for folder in sys.path if folders is None else folders:
            stem = os.path.join(self._locations.copy_of(folder) or folder, module.split(".")[-1])
            if not (is_users or self._locations.is_in_copy(stem)):
                continue
            for path in (f"{stem}.py", f"{stem}/__init__.py"):
                if self._locations.is_watched(original := self._locations.original(path)):
                    self._log_file(path, original)

    def _on_open(self, path: Any, _: object, flags: int) -> None:
        path = os.fsdecode(path)
        is_new = flags & (os.O_TRUNC | os.O_EXCL)
        if not (is_new or flags & os.O_WRONLY) and (original := self._first_use("file", path)):
            # An original that is opened for updating, and then changes, is taken for an output.
            if flags & os.O_RDWR and not self._locations.is_in_copy(os.path.realpath(path)):
                self.log("status", original, (state_of(path), self._locations.is_in_copy(path)))
            else:
                self._log_file(path, original)
        if flags & WRITING:
            self._on_write(path)
        if is_new:
            self._done["file"].add(path)  # Whatever it reads there later is its own.

    def _on_lookup(self, path: Any) -> None:
        try:
            path, caller = os.fsdecode(path), sys._getframe(2)
            if path[: path.rfind("/") + 1] in self._done["lookup"] or _is_ours(caller):
                return
            names = {frame.f_code.co_name for frame in (caller, caller.f_back) if frame}
            # The program may use the size or the time that it gets.
            kind = "status" if names.isdisjoint(PRESENCE_TESTS) else "lookup"
            if original := self._first_use(kind, path):
                is_copy, state = self._locations.is_in_copy(path), state_of(path)
                # Libraries look for their settings in many places.
                if is_copy or state or self._is_called_by_user():
                    self.log(kind, original, (state, is_copy))
        except (OSError, TypeError, ValueError):
            pass

    def _on_write(self, path: str) -> None:
        if path in self._done["write"] or path[: path.rfind("/") + 1] in self._done["write"]:
            return
        self._guard(path)
        if original := self._first_use("write", path):
            is_new = ("write", original) not in self._logged
            self.log("write", original)
            # At once, since other tasks may read it. The copy has only the task's own files.
            if is_new and not self._locations.is_in_copy(os.path.realpath(path)):
                append(self._settings["written"], written_line(original))

    def _on_rename(self, source: Any, target: Any, *folders: int) -> None:
        if max(folders) < 0:
            self._on_remove(source)
            if not self._is_link_in_copy(target):
                self._on_write(os.fsdecode(target))

    def _on_remove(self, path: Any, folder: int | None = None) -> None:
        if folder in (None, -1) and not self._is_link_in_copy(path):
            self._on_write(os.fsdecode(path))

    def _on_new_folder(self, path: Any, _: int, folder: int) -> None:
        if folder == -1 and not state_of(path := os.fsdecode(path)):
            self._guard(path)
            if original := self._first_use("write", path):
                self.log("new folder", original)

    def _is_link_in_copy(self, path: Any) -> bool:
        """Replacing such a link leaves its target alone."""
        folder = os.path.realpath(os.path.dirname(os.fsdecode(path)))
        return self._locations.is_in_copy(folder) and os.path.islink(path)

    def _guard(self, path: str) -> None:
        if not self._read_only or "__pycache__" in path:
            return
        real = os.path.realpath(path) + "/"
        if real.startswith(self._read_only) and not real.startswith(self._shared):
            raise ReadOnlyDataError(
                f"{path} is linked data, which tasks may not change. Write to a new path, or list "
                "it in the spec under `shared` if all tasks may write it, or under `omit` if it "
                "is an old output"
            )

    def _on_chdir(self, _: object) -> None:
        for paths in self._done.values():
            paths.clear()

    def _on_module(self, path: str) -> None:
        """Log a module, which need not be opened if it is cached."""
        if any(folder in path for folder in OUR_SCIENCE):
            self.log("own source", path)
        elif library := library_of(path):
            if ("library", library[0]) not in self._logged:
                if ("installed", library[1]) not in self._logged:
                    self.log("installed", library[1], installed_in(library[1]))
                self.log("library", library[0], (library[1], self._is_called_by_user()))
        elif path.endswith((".py", ".so")):
            original = self._locations.original(path)
            if self._locations.is_watched(original):
                self._log_file(path, original)

    def _on_list(self, path: Any) -> None:
        path = os.fsdecode(path or ".")
        if self._locations.is_watched(original := self._locations.original(path)):
            is_import = sys._getframe(2).f_globals.get("__name__", "").startswith(IMPORT_MACHINERY)
            kind = "searched" if is_import else "listing"
            self.log(kind, original, self._locations.is_in_copy(path))

    def _on_start(self, words: Iterable[Any], folder: Any = None) -> None:
        original = self._locations.original(os.fsdecode(folder or "."))
        write_log(self._log, "child", original, [os.fsdecode(word) for word in words])

    def _on_crash(self, error: BaseException) -> None:
        if sys.stdout:
            sys.stdout.flush()
        is_direct = os.path.samestat(os.fstat(1), _stat(self._settings["output"]))
        # A Python that captures its child's output decides for itself what a failure means.
        if is_direct or not self._has_python_parent:
            cause = f"{type(error).__name__}: {error}"
            write_log(self._log, "crash", cause, (*self._began, *self._output_so_far(), is_direct))

    def _output_so_far(self) -> tuple[int, int]:
        """Return the size of the task's log, and the time by the clock of its file system."""
        os.utime(self._log)
        return (state_of(self._settings["output"]) or [0])[0], _stat(self._log).st_mtime_ns

    def _watch_variables(self) -> None:
        kind: Any = type(os.environ)
        get, iterate = kind.__getitem__, kind.__iter__

        def watched_get(environment: Any, name: Any) -> Any:
            # Python has one object for each text of a single letter.
            is_listed = id(name) in self._listed_names and len(name) > 1
            if not is_listed and isinstance(name, (str, bytes)) and self._is_called_by_user():
                self.log("variable", os.fsdecode(name))
            return get(environment, name)

        def watched_iterate(environment: Any) -> Any:
            names = list(iterate(environment))
            self._listed_names = {id(name): name for name in names}
            return iter(names)

        kind.__getitem__, kind.__iter__ = watched_get, watched_iterate

    def _is_called_by_user(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame and (frame.f_globals is globals() or _package_of(frame) in GO_BETWEENS):
            frame = frame.f_back
        if frame is None:
            return False
        if (path := frame.f_code.co_filename).startswith("<"):
            return _package_of(frame) == "__main__"
        if path not in self._is_users_file:
            is_installed = path.startswith(tuple(self._settings["installed"]))
            is_watched = self._locations.is_watched(self._locations.original(path))
            self._is_users_file[path] = is_installed or is_watched
        return self._is_users_file[path]

    def _first_use(self, kind: str, path: str) -> str | None:
        """Return the original of a path, if this use of it has yet to be logged."""
        done, as_written = self._done[kind], path[: path.rfind("/") + 1]
        if path in done or as_written in done:
            return None
        original = self._locations.original(path)
        folder, is_watched = os.path.dirname(original), self._locations.is_watched(original)
        if is_watched and self._counts[kind] >= MAX_LOGGED_FILES:
            is_copy = self._locations.is_in_copy(path)
            self.log("new folder" if kind == "write" else "folder", folder, is_copy)
            done.add(as_written)
            return None
        # Nothing in such a folder counts, so its other files need no look.
        is_plain = not (is_watched or self._locations.is_watched(folder))
        is_plain = is_plain and folder not in self._settings["named_folders"]
        done.add(as_written if is_plain and kind != "write" else path)
        self._counts[kind] += is_watched
        return original if is_watched else None

    def _log_file(self, path: str, original: str) -> None:
        kind = "file" if self._locations.is_in_copy(path) else "original"
        if (kind, original) not in self._logged:
            self.log(kind, original, state_of(path))


def library_of(path: str) -> tuple[str, str] | None:
    """Return the top-level module of an installed file, and the folder that it is installed in."""
    for marker in PACKAGE_FOLDERS:
        folder, found, inner = path.partition(marker)
        if found:
            return inner.partition("/")[0].partition(".")[0], folder + marker
    return None


def installed_in(folder: str) -> list[str]:
    """Return the folders that describe the installed libraries, whose names have the versions."""
    return sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))


def watch(settings: dict[str, Any]) -> None:
    """Import from the copy, and log what is used, from now on."""
    locations = Locations(settings)
    recorder = Recorder(locations, settings)
    Importer(locations, recorder.log_missing).install()
    recorder.install()


def _is_ours(frame: FrameType | None) -> bool:
    """Return whether a lookup comes from this module, as when it resolves a path."""
    while frame and _package_of(frame) in ("posixpath", "genericpath"):
        frame = frame.f_back
    return frame is not None and frame.f_globals is globals()


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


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
        watch(settings)
    # This module hides the environment's own `sitecustomize`, if it has one.
    others = [entry for entry in sys.path if not entry.endswith("/lengen_hpc/snapshot/startup")]
    if spec := _path_finder().find_spec(__name__, others):
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _start()
