"""Setting up, reporting and tidying: init, doctor, aggregate, pull, clean and export."""

from __future__ import annotations

import math
import stat
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.cluster.clean import Clutter, find_clutter
from lengen_hpc.cluster.references import open_for_report, open_spec, open_sweep
from lengen_hpc.cluster.site import load_profile
from lengen_hpc.cluster.weights import Weights, find_weights
from lengen_hpc.errors import InputError
from lengen_hpc.policies.where import select_tasks
from lengen_hpc.report.aggregate import Analysis, analyse
from lengen_hpc.report.masking import masked
from lengen_hpc.report.tensorboard import require_tensorboard, write_event_files
from lengen_hpc.spec.spec import checked_name, sweep_name
from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.folder import find_root

# These modules are imported on use, so that `status` starts quickly.
if TYPE_CHECKING:
    from lengen_hpc.archive.export import Exported
    from lengen_hpc.cluster.doctor.findings import Check, Checkup
    from lengen_hpc.remote.pull import Pulled

SHIPPED_FOLDERS = ("sweeps", "slurm")


def init(folder: str | Path | None = None) -> list[Path]:
    """Write the example specs and site profiles into a folder, and return the new files."""
    return _write_missing(find_root(folder))


def doctor(
    spec: str | Path | None = None,
    *,
    root: str | Path | None = None,
    site: str | Path | None = None,
    overrides: Sequence[str] = (),
    timeout: float = 600,
    on_finding: Callable[[Check], None] = lambda finding: None,
) -> Checkup:
    """Check the cluster's setup, and test-run the spec's most expensive task there.

    `timeout` is how many seconds each job may wait in the queue. With 0, no job is submitted.
    """
    from lengen_hpc.cluster.doctor.checkup import run_checks

    if not timeout >= 0:
        raise InputError(f"--timeout is {timeout}, and must be 0 or more seconds")
    if overrides and not spec:
        raise InputError("--set changes a spec, but no spec was given; give its path too")
    root = find_root(root)
    loaded, workdir = open_spec(spec, root, overrides, None) if spec else (None, Path.cwd())
    profile = load_profile(root, site)
    with chdir(workdir):
        return run_checks(root, profile.site, loaded, timeout, on_finding)


def aggregate(
    sweep: str | Path,
    *,
    root: str | Path | None = None,
    threshold: float | None = None,
    tensorboard: bool = False,
) -> Analysis:
    """Write the tables, figures and report for the finished runs."""
    opened = open_for_report(sweep, find_root(root))
    if threshold is not None and not 0 < threshold < math.inf:
        raise InputError(f"--threshold is {threshold}, and must be above 0")
    if not tensorboard:
        return analyse(opened, threshold)
    require_tensorboard()
    analysis = analyse(opened, threshold)
    return replace(analysis, event_files=write_event_files(masked(opened)))


def pull(
    source: str | Path,
    sweep: str | Path | None = None,
    *,
    root: str | Path | None = None,
    checkpoints: bool = False,
) -> list[Pulled]:
    """Copy one or all sweeps from `HOST:PATH` or a folder, and make their tables and figures."""
    from lengen_hpc.remote.pull import pull_sweeps
    from lengen_hpc.remote.sources import read_source

    origin, name = read_source(str(source))
    if sweep:
        name = sweep_name(Path(sweep)) if Path(sweep).is_file() else str(sweep)
    return pull_sweeps(
        origin, name and checked_name(name), find_root(root), checkpoints=checkpoints
    )


def clean(
    sweep: str | Path,
    *,
    root: str | Path | None = None,
    weights: bool = False,
    where: Sequence[str] = (),
) -> Clutter | Weights:
    """Find a sweep's files that no result needs. Call `remove()` on the outcome to delete them.

    With `weights`, find the weights of the finished tasks instead, or of those that meet `where`.
    """
    if where and not weights:
        raise InputError("--where selects the tasks whose weights to remove; add --weights")
    opened = open_sweep(sweep, find_root(root), submitted=True, study="unused")
    if weights:
        return find_weights(opened, select_tasks(opened, where, opened.all_tasks))
    return find_clutter(opened)


def export(
    sweep: str | Path,
    out: str | Path,
    *,
    root: str | Path | None = None,
    weights: bool = False,
    anonymous: bool = False,
) -> Exported:
    """Write one archive with a sweep's code, spec, libraries' versions, results and report."""
    from lengen_hpc.archive.export import export_sweep

    opened = open_for_report(sweep, find_root(root), "optional")
    return export_sweep(opened, Path(out).expanduser(), weights=weights, anonymous=anonymous)


def _write_missing(folder: Path) -> list[Path]:
    """Write the example files that `folder` lacks, and return their paths. Overwrite nothing."""
    files = {folder / path: content for path, content in _shipped_files().items()}
    edited = [path for path in files if path.exists() and path.read_bytes() != files[path]]
    if edited:
        raise InputError(
            f"nothing was written, because this would overwrite {', '.join(map(str, edited))}; "
            "choose an empty folder"
        )
    absent = [path for path in files if not path.exists()]
    for path in absent:
        write_bytes(path, files[path])
        if files[path].startswith(b"#!"):
            path.chmod(path.stat().st_mode | stat.S_IXUSR)
    return absent


def _shipped_files() -> dict[Path, bytes]:
    """Return the content of each example spec and site profile, by relative path.

    A wheel has the examples inside the package, and a checkout has them beside the package.
    """
    package = Path(__file__).parent.parent
    source = package / "shipped" if (package / "shipped").is_dir() else package.parent
    paths = (path for folder in SHIPPED_FOLDERS for path in sorted((source / folder).iterdir()))
    return {path.relative_to(source): path.read_bytes() for path in paths if path.is_file()}
