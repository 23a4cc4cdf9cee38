"""The descriptions of the metrics that the studies with a training loop report."""

from collections.abc import Iterator

from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.training.loop_params import LoopParams

IN_DIST_EM = Metric("in_dist_em", "exact match at the training lengths", "higher", True)
GEN_EM = Metric("gen_em", "exact match at the test lengths", "higher")
TOKEN_ACCURACY = Metric("token_acc", "token accuracy", "higher")
LOSS = Metric("loss", "training loss", "lower", on_training_lengths=True)


def bin_name(multiple: int) -> str:
    """Return the name of the exact-match metric for one bin of lengths.

    For example, `em_2x` covers the lengths between 1 and 2 times the longest training length.
    """
    return f"em_{multiple}x"


def binned_metrics(params: LoopParams) -> Iterator[Metric]:
    """Describe the metrics of a task that is scored in bins of lengths, and validated."""
    own = params.train_lengths
    for multiple, lengths in params.bins(params.scored_lengths).items():
        label = f"exact match at {multiple - 1} to {multiple} times the length"
        metric = IN_DIST_EM if multiple == 1 else Metric("", label, "higher")
        yield metric._replace(name=bin_name(multiple)).at(lengths)
    yield Metric("val_em", "exact match on the validation samples", "higher", True, own)
    yield Metric("val_loss", "validation loss", "lower", True, own)
    yield Metric("steps", "steps until training ended")
    yield from (GEN_EM.at(params.unseen_lengths), TOKEN_ACCURACY, LOSS._replace(lengths=own))
