"""The error with which `submit` asks the user to declare paths that are too large to copy."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count, printable, size
from lengen_hpc.snapshot.file_states import MAX_FILES_LOOKED_AT, states_under
from lengen_hpc.snapshot.scan import LIMITS
from lengen_hpc.store.dependency_names import relative

KEY_MEANINGS = {
    "data": "inputs: tasks read them, and never write there",
    "shared": "a cache or similar: all tasks may write there",
    "omit": "old outputs: tasks start without them",
}


def too_large_error(paths: Sequence[Path], workdir: Path, exempt: Collection[Path]) -> InputError:
    """Return an error that lists the paths with their sizes, and lines to paste into the spec."""
    names = [relative(path, workdir) for path in paths]
    width = max(map(len, names))
    sizes = [
        printable(f"  {name:<{width}}  {_size_of(path, exempt)}")
        for name, path in zip(names, paths, strict=True)
    ]
    heading = "Each task gets its own copy of the project, and these paths are too large to copy:"
    advice = "Put each path under one of these keys in the spec, and submit again:"
    return InputError("\n".join([heading, *sizes, advice, *spec_lines_for(names), f"{LIMITS}."]))


def spec_lines_for(names: Sequence[str]) -> list[str]:
    """Return three alternative YAML lines that list the paths under `data`, `shared` or `omit`."""
    listed = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
    return [
        printable(f"  {key + ':':<7} [{listed}]  # {text}") for key, text in KEY_MEANINGS.items()
    ]


def _size_of(path: Path, exempt: Collection[Path]) -> str:
    if not path.is_dir():
        return size(path.stat().st_size)
    sizes = [file.size for file in states_under(path, exempt)]
    text = f"{size(sum(sizes))} in {count(len(sizes), 'file')}"
    return f"over {text}" if len(sizes) == MAX_FILES_LOOKED_AT else text
