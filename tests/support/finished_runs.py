"""Made-up results of a real spec, for testing tables, figures and reports without training."""

import textwrap
from functools import partial
from types import SimpleNamespace

import yaml
from matplotlib.text import Text

from lengen_hpc.report.figures.plots import paper_style
from lengen_hpc.report.results import read_results
from lengen_hpc.report.runs import collect_runs
from lengen_hpc.spec.spec import load_content
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.sweep import read_sweep, revise_sweep, write_sweep
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.studies.algorithmic.params import AlgorithmicParams
from lengen_hpc.studies.algorithmic.run import binned_outcome


def made_up_runs(root, loaded, outcome_of, *, keeps_tasks=False):
    """`outcome_of(params)` gives metrics and details, or None for a task that is not finished."""
    folder = SweepFolder(root, loaded.name)
    sweep = revise_sweep(folder, read_sweep(folder) if keeps_tasks else None, loaded)
    write_sweep(sweep, is_revised=not folder.exists())
    for task in sweep.tasks:
        # With the columns, a stage's made-up score can depend on its parent, as a real one does.
        if outcome := outcome_of(task.params.model_copy(update=task.columns)):
            fields = dict(zip(("metrics", "details"), outcome, strict=True))
            fields |= {"params": {}, "evaluation": task.params.evaluation()}
            result = FullResult(task=task.id, submission=1, seconds=1, **fields)
            result.write(sweep.path_of(task) / RESULT)
    return collect_runs(sweep, *read_results(sweep))


made_up_revision = partial(made_up_runs, keeps_tasks=True)
"""As a further `submit`, this keeps the earlier tasks with their numbers."""


def with_edit(sweep, edit):
    """Return a sweep's spec as it is after the edit that some advice asks for."""
    instruction, lines = edit.split("\n", 1)
    content, added = sweep.spec.content(), yaml.safe_load(textwrap.dedent(lines))
    if "`include:`" in instruction:
        content["include"] = [*content.get("include", []), *added]
    else:
        content["grid"] = content.get("grid", {}) | added
    return load_content(content, [], sweep.name)


def summary_metrics(exact_match, trained):
    """What the algorithmic study makes of these scores by length, if it trained up to `trained`."""
    params = AlgorithmicParams(problem="parity", train_max_length=trained)
    scores = {length: SimpleNamespace(exact_match=score) for length, score in exact_match.items()}
    return binned_outcome(params, scores, False).metrics


def drawn(figures):
    with paper_style():
        return dict(figures)


def shaded_spans(axes):
    """Matplotlib draws these as polygons before 3.9, and as rectangles since."""
    corners = (
        patch.get_patch_transform().transform(patch.get_path().vertices) for patch in axes.patches
    )
    return [(round(min(points[:, 0])), round(max(points[:, 0]))) for points in corners]


def texts_of(figure):
    return [text.get_text() for text in figure.findobj(Text)]
