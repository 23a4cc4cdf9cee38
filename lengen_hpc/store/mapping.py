"""`TASK_MAPPING.md`: the manifest as a table for people."""

from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.sweep.params import hashable
from lengen_hpc.sweep.values import spell
from lengen_hpc.wording import markdown_table, markdown_text


def render_mapping(sweep: Sweep) -> str:
    columns = sweep.varying()
    lines = [
        f"# Tasks of {markdown_text(sweep.name)}",
        "",
        f"{len(sweep.tasks)} tasks. Generated from the manifest; edits here are overwritten.",
        "",
        _table(sweep.tasks, columns),
    ]
    if dropped := [task for task in sweep.all_tasks if not task.in_spec]:
        described = [task.params.description() for task in sweep.all_tasks]
        differing = [
            key
            for key in sweep.study.params_class.model_fields
            if len({hashable(values.get(key)) for values in described}) > 1
        ]
        lines += ["", "## No longer in the spec", "", _table(dropped, differing)]
    return "\n".join(lines) + "\n"


def _table(tasks: list[Task], columns: list[str]) -> str:
    rows = []
    for task in tasks:
        values = task.params.description()
        rows.append([task.id, *(spell(values.get(key, "")) for key in columns), task.folder])
    return markdown_table(["task", *columns, "folder"], rows)
