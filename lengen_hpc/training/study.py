"""The study interface for any study that trains the transformer with a `Recipe`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lengen_hpc.store.folder import INPUTS
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.sweep.study import Outcome, Study, Workspace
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
        return self.load_checkpoint(checkpoint).model.eval()

    def load_checkpoint(self, path: Path) -> Checkpoint:
        """Load a checkpoint on the CPU, into the model that this study's recipe builds."""
        from lengen_hpc.training.checkpoints import load_checkpoint

        # Our recipes build the stock model, which loads even without the sweep's inputs.
        if self.recipe.__module__.startswith("lengen_hpc."):
            return load_checkpoint(path)
        return load_checkpoint(path, build_model=partial(self._build_model_for, path.resolve()))

    def with_less_gpu_memory(self, params: P) -> P | None:
        size = min(params.micro_batch_size or params.batch_size, params.batch_size)
        return params.model_copy(update={"micro_batch_size": (size + 1) // 2}) if size > 1 else None

    def writes_checkpoint(self, params: P, name: str) -> bool:
        return self.names is not None and self.names.is_written_by(params, name, params.max_iters)

    def _build_model_for(self, path: Path, identity: dict[str, Any]) -> Transformer:
        # The model may depend on evaluation settings too, which only the result has.
        result = FullResult.read(path.with_name(RESULT))
        values = (result.params if result else {}) | identity | {"device": "cpu"}
        params = self.params_class.model_validate(values)
        return self.recipe(params, _LoadingWorkspace(path)).build_model()


class _LoadingWorkspace:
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
