"""TASK_MAPPING.md, a Markdown table of each task's ID, parameters and folder."""

from lengen_hpc.formatting import format_value, markdown_table, markdown_text
from lengen_hpc.store.sweep import Sweep, Task


def render_mapping(sweep: Sweep) -> str:
    """Return the text of TASK_MAPPING.md, a table of the sweep's tasks."""
    columns = sweep.varying()
    lines = [
        f"# Tasks of {markdown_text(sweep.name)}",
        "",
        f"{len(sweep.tasks)} tasks. Generated from the manifest; edits here are overwritten.",
        "",
        _table(sweep.tasks, columns),
    ]
    if dropped := [task for task in sweep.all_tasks if not task.in_spec]:
        differing = sweep.differing(sweep.all_tasks)
        lines += ["", "## No longer in the spec", "", _table(dropped, differing)]
    return "\n".join(lines) + "\n"


def _table(tasks: list[Task], columns: list[str]) -> str:
    rows = []
    for task in tasks:
        values = task.description()
        rows.append([task.id, *(format_value(values.get(key, "")) for key in columns), task.folder])
    return markdown_table(["task", *columns, "folder"], rows)
