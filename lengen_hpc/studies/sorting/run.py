"""One sorting task: train, score, and leave the final checkpoint under its published name."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from lengen_hpc.studies.sorting.data import Sampler
from lengen_hpc.studies.sorting.evaluation import Score, evaluate, summarize
from lengen_hpc.studies.sorting.gradients import backpropagator
from lengen_hpc.studies.sorting.names import CheckpointName
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.resuming import TrainingState
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Schedule, Trainer
from lengen_hpc.training.transformer import Transformer

# Looking makes the host wait for a GPU, so it is not done at every step.
DIVERGENCE_CHECK_EVERY = 100


def build_model(params: SortingParams) -> Transformer:
    architecture = Architecture(
        vocab_size=params.vocab_n + 1,
        n_embd=params.n_embd,
        n_heads=params.n_heads,
        n_layers=params.n_layers,
        use_mlp=params.use_mlp,
        use_layernorm=params.use_layernorm,
        position=params.position,
        learned_positions=params.max_positions if params.position == "learned" else 0,
        fire_threshold=params.fire_threshold,
    )
    return Transformer(architecture, stream(params.seed, "weights"))


def train(params: SortingParams, workspace: Workspace) -> Outcome:
    device = choose_device(params.device)
    model = build_model(params).to(device)
    schedule = Schedule(
        lr=params.lr,
        min_lr=params.min_lr,
        warmup_iters=params.warmup_iters,
        max_iters=params.max_iters,
    )
    trainer = Trainer(model, schedule)
    streams = {
        "lengths": stream(params.seed, "lengths"),
        "samples": stream(params.seed, "samples", device),
    }
    state = TrainingState(trainer, streams)
    if saved := workspace.restore():
        state.load(saved)

    backpropagate = backpropagator(
        model,
        Sampler.of(params, streams["samples"]),
        batch_size=params.batch_size,
        micro_batch_size=params.micro_batch_size,
        fast_path=params.takes_fast_path(on_gpu=device.type == "cuda"),
        cuda_graphs=params.cuda_graphs,
    )
    while True:
        lengths = params.lengths_at(trainer.step)
        length = lengths[int(torch.randint(len(lengths), (), generator=streams["lengths"]))]
        loss = trainer.advance(partial(backpropagate, length))
        if outcome := _after_step(trainer, loss, length, params, workspace):
            return outcome
        workspace.progress(trainer.step, params.max_iters, state.save)


def _after_step(
    trainer: Trainer[Transformer],
    loss: Tensor,
    length: int,
    params: SortingParams,
    workspace: Workspace,
) -> Outcome | None:
    """Keep a checkpoint and evaluate, where that is due. At the end, the run's outcome."""
    step = trainer.step
    keeps, evaluates = _is_due(step, params.keep_every), _is_due(step, params.eval_every)
    may_end = step == params.max_iters or _is_due(step, DIVERGENCE_CHECK_EVERY)
    if not (keeps or evaluates or may_end):
        return None
    diverged = trainer.has_diverged()
    # A run ends at the same step however often it is evaluated or kept.
    if diverged and not may_end:
        return None
    is_last = diverged or step == params.max_iters
    last_loss = None if diverged else loss.item()
    checkpoint = Checkpoint(
        model=trainer.model, params=params.identity(), step=step, loss=last_loss
    )
    if keeps:
        name = CheckpointName.of(params, "Checkpoint", step)
        save_checkpoint(workspace.folder / str(name), checkpoint)
    if not (evaluates or is_last):
        return None
    outcome = _outcome(checkpoint, params)
    row = {"lr": trainer.schedule.rate(step - 1), "train_k": length}
    workspace.log(step, row | outcome.metrics | outcome.details)
    if not is_last:
        return None
    _save_final(checkpoint, params, workspace.folder)
    workspace.progress(step, step)
    return outcome


def score_again(params: SortingParams, workspace: Workspace) -> Outcome:
    path = next(workspace.folder.glob("Final_*.pt"), None)
    if path is None:
        raise FileNotFoundError(
            "the final checkpoint is gone, so the task cannot be scored again; "
            "`redo` trains it afresh"
        )
    checkpoint = load_checkpoint(path, choose_device(params.device))
    outcome = _outcome(checkpoint, params)
    # The name holds the test lengths, and should agree with the result beside it.
    path.rename(_final_path(checkpoint, params, workspace.folder))
    return outcome


def _is_due(step: int, every: int | None) -> bool:
    return step % every == 0 if every else False


def _outcome(checkpoint: Checkpoint, params: SortingParams) -> Outcome:
    diverged = checkpoint.loss is None
    scores = evaluate(None if diverged else checkpoint.model, params)
    return Outcome(
        metrics={**summarize(scores, params), "loss": checkpoint.loss},
        details={
            f"{name}_by_length": {str(k): getattr(score, name) for k, score in scores.items()}
            for name in Score._fields
        },
        diverged=diverged,
    )


def _final_path(checkpoint: Checkpoint, params: SortingParams, folder: Path) -> Path:
    return folder / str(CheckpointName.of(params, "Final", checkpoint.step))


def _save_final(checkpoint: Checkpoint, params: SortingParams, folder: Path) -> None:
    path = _final_path(checkpoint, params, folder)
    save_checkpoint(path, checkpoint)
    # An attempt that died before its result may have left one under other test lengths.
    for other in set(folder.glob("Final_*.pt")) - {path}:
        other.unlink()
