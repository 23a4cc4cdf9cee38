"""Which file a sweep was submitted from, and telling the user where the two differ."""

from contextlib import suppress
from pathlib import Path

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.formatting import command_line, first_few, printable
from lengen_hpc.spec.document import ErrorList, Origin, Scalar, Section, yaml_text
from lengen_hpc.spec.source import SpecSource, differing_parts, file_digests
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.files import PathRecord, write_text
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import Sweep

SOURCE = "source.json"
HEADING = "# The spec as last submitted, with every --set. Each submit rewrites this file.\n"


class _Source(PathRecord):
    source: SpecSource | None


def read_source(folder: SweepFolder) -> SpecSource | None:
    """Return the file and flags of a sweep's last `submit`, or None if they are not known."""
    with suppress(DamagedFileError):
        if record := _Source.read(folder.path / SOURCE):
            return record.source
    return None


def write_spec(sweep: Sweep, source: SpecSource | None) -> None:
    """Store the spec that is being submitted as a file of its own, and where it came from."""
    write_text(sweep.folder.spec, HEADING + spec_text(sweep.name, sweep.spec))
    _Source(source=source).write(sweep.folder.path / SOURCE)


def spec_text(name: str, spec: Spec) -> str:
    """Return a YAML file from which `submit` makes exactly this sweep."""
    origin = Origin(name)
    entries = spec.document(origin, ErrorList()).entries
    named = {"name": Scalar(origin, name, quoted=True), **entries}
    return yaml_text(Section(origin, named))


def is_stored_spec(folder: SweepFolder, spec: Spec, path: Path) -> bool:
    """Return whether `path` is the sweep's own copy of its spec, and nobody has edited it."""
    is_ours = path.is_file() and folder.spec.is_file() and path.samefile(folder.spec)
    return is_ours and path.read_bytes() == (HEADING + spec_text(folder.name, spec)).encode()


def path_of_source(sweep: Sweep, source: SpecSource) -> Path | None:
    """Return where the spec's file should be, or None if the sweep was submitted elsewhere."""
    if sweep.workdir is None or not sweep.folder.journal.exists():
        return None
    return sweep.folder.root / sweep.workdir / source.file


def differences_from_file(sweep: Sweep) -> list[str]:
    """Return a sentence on how a sweep differs from its file, and the command that gives the sweep.

    Return an empty list if the file gives the same runs.
    """
    if (source := read_source(sweep.folder)) is None:
        return []
    file, current = printable(source.file), source.of_file
    stored_spec = command_line("submit", sweep.folder.relative(sweep.folder.spec))
    if path := path_of_source(sweep, source):
        try:
            current = file_digests(path)
        except InputError:
            cause = "cannot be read" if path.exists() else "is gone"
            return [f"The spec {file} {cause}. To get exactly this sweep:", f"  {stored_spec}"]
    if not (parts := differing_parts(current, source.of_sweep)):
        return []
    if current != source.of_file:
        edited = first_few(differing_parts(current, source.of_file))
        return [
            f"This sweep differs from {file}, which has been edited since the last submit "
            f"({printable(edited)}). To get exactly this sweep:",
            f"  {stored_spec}",
        ]
    flags = sweep.secrets.in_arguments(source.submit_flags(sweep.name, source.overrides))
    return [
        f"This sweep differs from {file}, because of --set ({printable(first_few(parts))}). Put "
        "that into the file. Until then, to get exactly this sweep:",
        f"  {printable(command_line('submit', source.file, list(flags)))}",
    ]
