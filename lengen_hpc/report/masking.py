"""Masking secrets, such as API tokens, in the files under `analysis/`, which get shared."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.secrets import Secrets, noted_secrets, secrets_of_environment, texts_of_spec
from lengen_hpc.store.sweep import Sweep, Task

BLOCKS = {"params", "grid", "include", "exclude", "stages", "tests", "program", "data", "outputs"}
TEXT_SUFFIXES = (".csv", ".html", ".json", ".md", ".svg", ".tex", ".txt")


def masked(sweep: Sweep) -> Sweep:
    """Return a copy of the sweep in which the secrets in its spec and parameters are masked."""
    texts = texts_of_spec(sweep.spec)
    secrets = Secrets([*secrets_of_environment(), *noted_secrets(sweep.folder, texts)])
    # No built-in parameter is named like a secret, so one can hide only within a URL or a path.
    if not sweep.spec.names_own_code and all(secrets.in_text(text) == text for text in texts):
        return replace(sweep, secrets=secrets)
    # The first pass may meet a secret's name only after its value.
    first = _masked_once(sweep, secrets)
    return _masked_once(sweep, secrets) if secrets.has_any else first


def mask_in_files(secrets: Secrets, paths: Iterable[Path]) -> None:
    """Mask each known secret in these text files, since a study's own report may contain one."""
    if not secrets.has_any:
        return
    for path in paths:
        if path.suffix in TEXT_SUFFIXES:
            text = path.read_bytes().decode(errors="surrogateescape")
            if (new := secrets.wherever_known(text)) != text:
                write_bytes(path, new.encode(errors="surrogateescape"))


def _masked_once(sweep: Sweep, secrets: Secrets) -> Sweep:
    in_command, in_text = cache(secrets.in_command), cache(secrets.in_parameter)

    def masked_value(name: str, value: Any) -> Any:
        if name == "command" and sweep.spec.program:
            return in_command(value)
        return in_text(name, value) if type(value) is str else secrets.in_parameter(name, value)

    def masked_task(task: Task) -> Task:
        values = {name: masked_value(name, value) for name, value in vars(task.params).items()}
        columns = {name: masked_value(name, value) for name, value in task.columns.items()}
        if values == vars(task.params) and columns == task.columns:
            return task
        return replace(task, params=task.params.model_copy(update=values), columns=columns)

    if sweep.spec.program:
        # The commands come first, since a flag such as `--token {key}` shows that `key` is secret.
        for task in sweep.all_tasks:
            in_command(vars(task.params)["command"])
    tasks = list(map(masked_task, sweep.all_tasks))
    blocks = secrets.in_parameter("", sweep.spec.model_dump(include=BLOCKS))
    spec: Spec = sweep.spec.model_copy(update=blocks)
    spec.labels = {secrets.in_error(key): label for key, label in spec.labels.items()}
    if spec.random:
        drawn = secrets.in_parameter("", spec.random.params)
        spec.random = spec.random.model_copy(update={"params": drawn})
    return replace(sweep, spec=spec, all_tasks=tasks, secrets=secrets)
