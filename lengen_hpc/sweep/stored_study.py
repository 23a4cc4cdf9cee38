"""A stand-in for a study that cannot be loaded, which is enough to look at a sweep or stop it."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any

from pydantic import create_model

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.params import Params, Role
from lengen_hpc.sweep.study import Outcome, Study, Workspace


class StoredStudy(Study[Params]):
    """Its parameters are those that a sweep's tasks were stored with, typed by their values."""

    def __init__(self, tasks: Sequence[Mapping[str, Any]], evaluation: Collection[str]) -> None:
        """`evaluation` names the parameters that decide the scores alone."""
        kinds: dict[str, dict[type, None]] = {}
        for params in tasks:
            for name, value in params.items():
                kinds.setdefault(name, {})[type(value)] = None
        fields: dict[str, Any] = {}
        for name in kinds:
            if name not in Params.model_fields:
                role = Role.EVALUATION if name in evaluation else Role.TRAINING
                fields[name] = Annotated[reduce(or_, kinds[name]), role], None
        with warnings.catch_warnings(action="ignore"):  # A name may be that of a method.
            self.params_class = create_model("StoredParams", __base__=Params, **fields)

    def run(self, params: Params, workspace: Workspace) -> Outcome:
        raise InputError("the study is not loaded")
