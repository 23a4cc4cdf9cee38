"""What surrounds a run: setting up, making tables, bringing them home, and tidying."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.cluster.site import load_profile
from lengen_hpc.cluster.tidying import Clutter, find_clutter
from lengen_hpc.errors import InputError
from lengen_hpc.report.analysis import Analysis, analyse
from lengen_hpc.store.folder import find_root
from lengen_hpc.store.opening import open_sweep
from lengen_hpc.store.starter import write_starter
from lengen_hpc.sweep.names import checked_name
from lengen_hpc.sweep.resources import Resources
from lengen_hpc.sweep.spec import load_spec, sweep_name

# These are imported when called, which keeps `status` quick to start.
if TYPE_CHECKING:
    from lengen_hpc.cluster.doctor.checkup import Checkup
    from lengen_hpc.cluster.doctor.findings import Finding
    from lengen_hpc.remote.pulling import Pulled


def init(folder: str | Path | None = None) -> list[Path]:
    """Write the shipped specs and site profiles into a folder, by default the root."""
    return write_starter(find_root(folder))


def doctor(
    spec: str | Path | None = None,
    *,
    root: str | Path | None = None,
    site: str | Path | None = None,
    timeout: float = 300,
    on_finding: Callable[[Finding], None] = lambda finding: None,
) -> Checkup:
    """Check the site, for a spec's resources if one is given. A `timeout` of 0 sends no job."""
    from lengen_hpc.cluster.doctor.checkup import examine

    if not timeout >= 0:
        raise InputError(f"--timeout is {timeout}, and must be 0 or more seconds")
    resources = load_spec(Path(spec)).spec.resources.of_a_job() if spec else Resources(time=5)
    root = find_root(root)
    return examine(root, load_profile(root, site).site, resources, timeout, on_finding)


def aggregate(
    sweep: str | Path, *, root: str | Path | None = None, threshold: float | None = None
) -> Analysis:
    """Write the tables, figures and report of whatever has finished."""
    opened = open_sweep(sweep, find_root(root), submitted=True)
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(f"--threshold is {threshold}, and must be above 0 and at most 1")
    if threshold is not None and not opened.study.search_defaults:
        raise InputError(f'the study "{opened.spec.study}" has no use for --threshold')
    return analyse(opened, threshold)


def pull(
    source: str | Path,
    sweep: str | Path | None = None,
    *,
    root: str | Path | None = None,
    checkpoints: bool = False,
) -> list[Pulled]:
    """Fresh tables and figures from `HOST:PATH` or a folder: of one sweep, or of all."""
    from lengen_hpc.remote.pulling import pull_sweeps
    from lengen_hpc.remote.sources import read_source

    origin, name = read_source(str(source))
    if sweep:
        name = sweep_name(Path(sweep)) if Path(sweep).is_file() else str(sweep)
    return pull_sweeps(
        origin, name and checked_name(name), find_root(root), checkpoints=checkpoints
    )


def clean(sweep: str | Path, *, root: str | Path | None = None) -> Clutter:
    """What no result needs. Nothing goes until its `remove` is called."""
    return find_clutter(open_sweep(sweep, find_root(root), submitted=True, study="unused"))
