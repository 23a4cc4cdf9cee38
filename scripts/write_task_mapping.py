"""Rewrite checkpoints/TASK_MAPPING.md, the table of the tasks of `sweeps/sorting.yaml`.

The tasks have the numbers that they would get when that sweep is first submitted.
"""

from pathlib import Path

from lengen_hpc.spec.spec import load_spec
from lengen_hpc.store.files import write_text
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.mapping import render_mapping
from lengen_hpc.store.sweep import revise_sweep

repository = Path(__file__).parent.parent
loaded = load_spec(repository / "sweeps/sorting.yaml")
sweep = revise_sweep(SweepFolder(repository, loaded.name), None, loaded)
write_text(repository / "checkpoints/TASK_MAPPING.md", render_mapping(sweep))
