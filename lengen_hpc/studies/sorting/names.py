"""The published names of checkpoints and folders, which people's scripts parse."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal, Self

from pydantic import TypeAdapter

from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.checkpoint_names import Prefix

PATTERN = re.compile(
    r"(?P<prefix>Final|Checkpoint)_N(?P<vocab_n>\d+)_d(?P<n_embd>\d+)_H(?P<n_heads>\d+)"
    r"_L(?P<n_layers>\d+)_npos(?P<without_pos>[01])_mlp(?P<use_mlp>[01])"
    r"_ln(?P<use_layernorm>[01])_len(?P<length_mode>mix|curriculum)"
    r"_trainK(?P<train_min_k>\d+)to(?P<train_max_k>\d+)"
    r"_testK(?P<test_min_k>\d+)to(?P<test_max_k>\d+)"
    r"_nodup(?P<distinct>[01])_iters(?P<step>\d+)\.pt",
    re.ASCII,
)


@dataclass(frozen=True, kw_only=True)
class CheckpointName:
    """The fields in a checkpoint's name. It has no seed, so each task needs its own folder."""

    prefix: Prefix
    vocab_n: int
    n_embd: int
    n_heads: int
    n_layers: int
    without_pos: bool
    use_mlp: bool
    use_layernorm: bool
    length_mode: Literal["mix", "curriculum"]
    """A fixed K is a mix of one length."""
    train_min_k: int
    train_max_k: int
    test_min_k: int
    test_max_k: int
    distinct: bool
    step: int

    @classmethod
    def of(cls, params: SortingParams, prefix: Prefix, step: int) -> Self:
        return cls(
            prefix=prefix,
            vocab_n=params.vocab_n,
            n_embd=params.n_embd,
            n_heads=params.n_heads,
            n_layers=params.n_layers,
            without_pos=params.position == "none",
            use_mlp=params.use_mlp,
            use_layernorm=params.use_layernorm,
            length_mode="curriculum" if params.regime == "curriculum" else "mix",
            train_min_k=params.train_lengths.start,
            train_max_k=params.train_max_k,
            test_min_k=params.test_min_k,
            test_max_k=params.test_max_k,
            distinct=not params.allow_duplicates,
            step=step,
        )

    def __str__(self) -> str:
        return (
            f"{self.prefix}_N{self.vocab_n}_d{self.n_embd}_H{self.n_heads}_L{self.n_layers}"
            f"_npos{self.without_pos:d}_mlp{self.use_mlp:d}_ln{self.use_layernorm:d}"
            f"_len{self.length_mode}_trainK{self.train_min_k}to{self.train_max_k}"
            f"_testK{self.test_min_k}to{self.test_max_k}"
            f"_nodup{self.distinct:d}_iters{self.step}.pt"
        )


_READER = TypeAdapter(CheckpointName)


def parse_checkpoint_name(name: str) -> CheckpointName | None:
    match = PATTERN.fullmatch(name)
    return _READER.validate_python(match.groupdict()) if match else None


def group_folder(params: SortingParams) -> PurePosixPath:
    """Return the published folder for runs of this norm, regime and training length."""
    is_fixed = params.regime == "fixed"
    single = "_single" if is_fixed else ""
    no_ln = "" if params.use_layernorm else "_no_ln"
    return PurePosixPath(
        "with_layernorm" if params.use_layernorm else "without_layernorm",
        "fixed" if is_fixed else "dynamic",
        f"len_gen{single}{no_ln}_k{params.train_max_k}",
    )
