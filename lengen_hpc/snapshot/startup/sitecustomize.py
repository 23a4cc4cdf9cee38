"""The recorder, which Python runs at the start of each of a task's processes.

It makes the process import the user's code from the task's copy of the project, and it logs the
files, programs, libraries and variables that the process uses. `snapshot/log.py` lists the records.

This module also runs in other environments, which lack lengen_hpc and may have Python 3.8. It
delays every start, so it imports only modules that Python has already loaded.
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
"""Holds this module's folder, which our `.pth` file puts on `sys.path` whatever PYTHONPATH is."""
PARENT_VARIABLE = "LENGEN_HAS_PYTHON_PARENT"
THREADS_VARIABLE = "LENGEN_THREADS"
MARSHAL_VERSION = 2
# After this many files, only their folders are logged, so that reading a data set stays fast.
MAX_LOGGED_FILES = 1000
# These modules list every folder of sys.path, but use only the files that are asked for by name.
IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkg_resources")
# A lookup by one of these modules counts as a lookup by its caller.
INTERMEDIARIES = {"os", "posixpath", "genericpath", "pathlib", "glob", "string", "collections"}
INTERMEDIARIES |= {"importlib", "_frozen_importlib", "_frozen_importlib_external"}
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
    # The file is opened each time, since a program may close every descriptor.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, content)
    finally:
        os.close(descriptor)


def written_line(path: str, stamp: str = "") -> bytes:
    """Return one line for the sweep's `.written` file.

    That file lists what tasks have written outside their copies of the project.
    """
    return f"{path!a} {stamp}\n".encode()


def state_of(path: str) -> tuple[int, int, int] | None:
    """Return a file's size, mtime and ctime, or None if it is absent. The lookup is not logged."""
    try:
        status = _stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Locations:
    """Maps paths between the user's project and a task's copy, and says which paths to log."""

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
        """Map a path in the task's copy to the user's own path. Make other paths absolute."""
        path = os.path.abspath(path)
        if (path + "/").startswith(self._copy):
            return os.path.normpath(self._base + path[len(self._copy) :])
        return path

    def is_watched(self, original: str) -> bool:
        """Return whether a path can be a task's input. Library, cache and system files cannot."""
        folder = original + "/"
        if any(part in folder for part in NEVER_WATCHED):
            return False
        longest_prefix = next(filter(folder.startswith, self._prefixes), "")
        return self._places.get(longest_prefix, True)

    def copy_of(self, path: str) -> str | None:
        """Map a path in the user's project to the task's copy. Return None for any other path."""
        for form in (os.path.abspath(path), os.path.realpath(path)):
            if (form + "/").startswith(self._copy):
                return None
            if (form + "/").startswith(self._projects) and self.is_watched(form):
                return os.path.normpath(self._copy + form[len(self._base) :])
        return None


class Importer:
    """An import hook that loads the user's modules from the task's copy, not the live project."""

    def __init__(self, locations: Locations, on_missing: Callable[[str, Any], None]) -> None:
        self._locations, self._on_missing = locations, on_missing

    def install(self) -> None:
        sys.path_hooks.insert(0, self._finder_for)
        sys.path_importer_cache.clear()
        # After the search of sys.path, and before the finders that editable installs append.
        sys.meta_path.insert(sys.meta_path.index(_path_finder()) + 1, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                break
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
    """A task has tried to change data that all tasks share through a link."""


class Watched:
    """Wraps a function such as `os.stat`, and passes the path of each call to `on_call`.

    These functions raise no audit event. The wrapper is an object because a Python function would
    become a bound method when stored in a class, which the built-in function does not.
    """

    __module__ = "os"

    def __init__(self, function: Any, on_call: Callable[[Any], None]) -> None:
        self._function, self._on_call, self.__name__ = function, on_call, function.__name__
        for ability in ("fd", "dir_fd", "follow_symlinks", "effective_ids"):
            supporting = getattr(os, f"supports_{ability}")
            if function in supporting:
                supporting.add(self)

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
        """The paths already handled, as the program spelled them. Folders end with a slash."""
        self._listed_names: dict[int, str] = {}
        """The string objects that iterating over `os.environ` has yielded, by their ids."""
        self._is_users_file: dict[str, bool] = {}
        self._output_at_start = self._output_so_far()
        self._has_python_parent = PARENT_VARIABLE in os.environ

    def install(self) -> None:
        self.log("python", "", (getattr(sys, "orig_argv", [])[1:], self._output_at_start[0]))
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
        handled_reads = self._done["file"]

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event not in handlers:
                return
            path = arguments[0]
            is_reading = event == "open" and type(path) is str and not arguments[2] & WRITING
            if is_reading and path[: path.rfind("/") + 1] in handled_reads:
                return
            try:
                handlers[event](*arguments)
            except ReadOnlyDataError:
                raise
            except (OSError, TypeError, ValueError):
                pass  # The path may be a descriptor, for example. The program's call must go on.

        sys.addaudithook(hook)

    def log(self, kind: str, path: str, detail: Any = None) -> None:
        if (kind, path) not in self._logged:
            self._logged.add((kind, path))
            write_log(self._log, kind, path, detail)

    def log_missing(self, module: str, folders: Iterable[str] | None) -> None:
        """Log a failed import, and the paths in the project where Python looked for the module."""
        is_users = self._is_called_by_user()
        if is_users and folders is None:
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
            self._done["file"].add(path)  # A later read of this file gets the task's own output.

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
            # Other tasks may read a file outside the copy, so they must learn of it at once.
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
        """Return whether a path is a symlink in the task's copy, which is safe to replace."""
        folder = os.path.realpath(os.path.dirname(os.fsdecode(path)))
        return self._locations.is_in_copy(folder) and os.path.islink(path)

    def _guard(self, path: str) -> None:
        """Raise ReadOnlyDataError if writing to `path` would change linked data."""
        if not self._read_only or "__pycache__" in path:
            return
        real = os.path.realpath(path) + "/"
        if real.startswith(self._read_only) and not real.startswith(self._shared):
            raise ReadOnlyDataError(
                f"{path} is linked data that all tasks share, so a task may not change it. Write "
                "to a new path instead. Or list this path in the spec: under `shared` if all tasks "
                "may write it, or under `omit` if it is an old output"
            )

    def _on_chdir(self, _: object) -> None:
        for paths in self._done.values():
            paths.clear()

    def _on_module(self, path: str) -> None:
        """Log an imported module. Python does not open its file if the bytecode is cached."""
        if any(folder in path for folder in OUR_SCIENCE):
            self.log("own source", path)
        elif library := library_of(path):
            module, folder = library
            if ("library", module) not in self._logged:
                if ("installed", folder) not in self._logged:
                    self.log("installed", folder, installed_in(folder))
                self.log("library", module, (folder, self._is_called_by_user()))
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
        prints_to_log = os.path.samestat(os.fstat(1), _stat(self._settings["output"]))
        # A Python that captures its child's output decides for itself what a failure means.
        if prints_to_log or not self._has_python_parent:
            cause = f"{type(error).__name__}: {error}"
            detail = (*self._output_at_start, *self._output_so_far(), prints_to_log)
            write_log(self._log, "crash", cause, detail)

    def _output_so_far(self) -> tuple[int, int]:
        """Return the size of the task's `log.txt`, and the time by the file system's clock."""
        os.utime(self._log)
        state = state_of(self._settings["output"])
        return state[0] if state else 0, _stat(self._log).st_mtime_ns

    def _watch_variables(self) -> None:
        """Log each environment variable that the user's code looks up by name.

        A loop over `os.environ` does not count as a lookup.
        """
        environ_class: Any = type(os.environ)
        get, iterate = environ_class.__getitem__, environ_class.__iter__

        def watched_get(environment: Any, name: Any) -> Any:
            # Equal strings of one letter are always the same object, so their ids say nothing.
            is_listed = id(name) in self._listed_names and len(name) > 1
            if not is_listed and isinstance(name, (str, bytes)) and self._is_called_by_user():
                self.log("variable", os.fsdecode(name))
            return get(environment, name)

        def watched_iterate(environment: Any) -> Any:
            names = list(iterate(environment))
            self._listed_names = {id(name): name for name in names}
            return iter(names)

        environ_class.__getitem__, environ_class.__iter__ = watched_get, watched_iterate

    def _is_called_by_user(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame and (frame.f_globals is globals() or _package_of(frame) in INTERMEDIARIES):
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
        """Note one use of a path, such as a read or a write, and say whether to log the use.

        Return the path in the user's project if the use must be logged. Return None for a repeated
        use, and for a path that is not watched or is logged through its folder.
        """
        done, folder_prefix = self._done[kind], path[: path.rfind("/") + 1]
        if path in done or folder_prefix in done:
            return None
        original = self._locations.original(path)
        folder, is_watched = os.path.dirname(original), self._locations.is_watched(original)
        if is_watched and self._counts[kind] >= MAX_LOGGED_FILES:
            is_copy = self._locations.is_in_copy(path)
            self.log("new folder" if kind == "write" else "folder", folder, is_copy)
            done.add(folder_prefix)
            return None
        if is_watched:
            done.add(path)
            self._counts[kind] += 1
            return original
        may_hold_inputs = (
            self._locations.is_watched(folder) or folder in self._settings["named_folders"]
        )
        # If nothing in the folder can count, later reads of its other files are skipped quickly.
        done.add(path if may_hold_inputs or kind == "write" else folder_prefix)
        return None

    def _log_file(self, path: str, original: str) -> None:
        kind = "file" if self._locations.is_in_copy(path) else "original"
        if (kind, original) not in self._logged:
            self.log(kind, original, state_of(path))


def library_of(path: str) -> tuple[str, str] | None:
    """Return the top-level module of an installed file, and the folder that it is installed in."""
    for marker in PACKAGE_FOLDERS:
        folder, separator, inner = path.partition(marker)
        if separator:
            return inner.partition("/")[0].partition(".")[0], folder + marker
    return None


def installed_in(folder: str) -> list[str]:
    """Return the `.dist-info` and `.egg-info` names in a folder, which contain library versions."""
    return sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))


def watch(settings: dict[str, Any]) -> None:
    """Make this process import from the task's copy of the project, and log what it uses."""
    locations = Locations(settings)
    recorder = Recorder(locations, settings)
    Importer(locations, recorder.log_missing).install()
    recorder.install()


def _is_ours(frame: FrameType | None) -> bool:
    """Return whether a file lookup was made by the recorder itself, and not by the program."""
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
    """If this process is a torchrun worker, limit it to its share of the task's CPU threads."""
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
