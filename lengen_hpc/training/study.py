"""The study interface for any study that trains the transformer with a `Recipe`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from pydantic import ValidationError

from lengen_hpc.errors import InputError
from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.study_changes import explain_refusal
from lengen_hpc.store.task_files import COPY, RESULT, FullResult
from lengen_hpc.sweep.components import component_fields, components_of, with_components
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.study import Outcome, Study, Workspace
from lengen_hpc.training.model_params import NAMES_MODEL
from lengen_hpc.training.params import TrainedParams

if TYPE_CHECKING:
    from lengen_hpc.training.checkpoints import Checkpoint
    from lengen_hpc.training.recipe import Recipe
    from lengen_hpc.training.transformer import Transformer

P = TypeVar("P", bound=TrainedParams)


class TrainedStudy(Study[P]):
    """A study that runs, scores and loads its tasks through its recipe."""

    # Making an optimizer imports torch._dynamo.
    preloaded_modules: ClassVar[tuple[str, ...]] = (
        "torch",
        "torch._dynamo",
        "lengen_hpc.training.recipe",
    )

    @abstractmethod
    def recipe(self, params: P, workspace: Workspace) -> Recipe[P]: ...

    def run(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe(params, workspace).train()

    def score(self, params: P, workspace: Workspace) -> Outcome:
        return self.recipe(params, workspace).score_again()

    def load_model(self, checkpoint: Path) -> Transformer:
        from lengen_hpc.training.models import TokenModel

        model: Any = self.load_checkpoint(checkpoint).model.eval()
        return cast("Transformer", model.module if isinstance(model, TokenModel) else model)

    def load_checkpoint(self, path: Path) -> Checkpoint:
        """Load a checkpoint on the CPU, into the model that this study's recipe builds."""
        from lengen_hpc.training.checkpoints import load_checkpoint

        return load_checkpoint(path, build_model=partial(self._build_model_for, path.resolve()))

    def params_of(self, path: Path, identity: Mapping[str, Any]) -> P:
        """Return the parameters of a checkpoint, given those that it stores, for the CPU."""
        for name in component_fields(self.params_class):
            named = identity.get(name)
            if is_import_path(named) and (name, named) not in components_of(self.params_class):
                raise InputError(
                    f'{path} needs the {name} "{named}". Code is imported only if a sweep\'s spec '
                    "names it, so load the file from the folder of its own sweep"
                )
        # The model may depend on evaluation settings too, which only the result has.
        result = FullResult.read(path.with_name(RESULT))
        # A path into the task's copy of the project is of no use once the task has ended.
        lasting = {name: it for name, it in identity.items() if f"/{COPY}/" not in str(it)}
        values = {**identity, **(result.params if result else {}), **lasting, "device": "cpu"}
        kind = with_components(self.params_class, [values], imports=False)
        try:
            return kind.model_validate(values)
        except ValidationError as error:
            change, _ = explain_refusal(error, kind, values)
            raise InputError(f"{path} does not fit its study: {change}") from None

    def with_less_gpu_memory(self, params: P) -> P | None:
        size = min(params.micro_batch_size or params.batch_size, params.batch_size)
        return params.model_copy(update={"micro_batch_size": (size + 1) // 2}) if size > 1 else None

    def writes_checkpoint(self, params: P, name: str) -> bool:
        return self.names is not None and self.names.is_written_by(params, name, params.max_iters)

    def _build_model_for(self, path: Path, identity: dict[str, Any]) -> Transformer | None:
        # Our recipes otherwise build the stock model, which loads even without the sweep's inputs.
        is_ours = self.recipe.__module__.startswith("lengen_hpc.")
        named = [str(identity.get(name)) for name in ("model", "position")]
        if is_ours and not any(
            each in NAMES_MODEL.built_in or is_import_path(each) for each in named
        ):
            return None
        return self.recipe(self.params_of(path, identity), LoadingWorkspace(path)).build_model()


class LoadingWorkspace:
    """The folders around a checkpoint, for a recipe that builds its model and trains nothing."""

    def __init__(self, checkpoint: Path) -> None:
        self.folder = checkpoint.parent
        candidates = [parent / INPUTS for parent in checkpoint.parents]
        self.inputs = next(filter(Path.is_dir, candidates), candidates[0])

    def restore(self) -> None:
        return None

    def progress(self, step: int, steps: int, state: Callable[[], bytes] | None = None) -> None:
        pass

    def log(self, step: int, row: Mapping[str, Any]) -> None:
        pass
