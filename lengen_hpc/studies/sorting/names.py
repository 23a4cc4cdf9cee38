"""The names of the sorting study's checkpoint files and folders.

The study reproduces an existing sorting script, and uses that script's names. The names must not
change, since users' scripts parse them.
"""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.training.architecture import AttentionGate, Norm, QkNorm

QK_NORM_FLAGS = {"none": "qkn0_qkrms0", "layernorm": "qkn1_qkrms0", "rmsnorm": "qkn1_qkrms1"}
GATE_FLAGS = {"none": "gate0_gateelem0", "head": "gate1_gateelem0", "element": "gate0_gateelem1"}
PATTERN = re.compile(
    r"(?P<prefix>Final|Checkpoint)_N(?P<vocab_n>\d+)"
    r"(?:_model(?P<model>lstm|custom)"
    r"|_d(?P<n_embd>\d+)_H(?P<n_heads>\d+)_L(?P<n_layers>\d+)"
    r"_npos(?P<without_pos>[01])_mlp(?P<use_mlp>[01])_ln(?P<use_layernorm>[01])"
    r"(?:_norm(?P<norm_type>layernorm|rmsnorm|none)"
    rf"_(?P<qk_norm>{'|'.join(QK_NORM_FLAGS.values())})"
    rf"_(?P<attention_gate>{'|'.join(GATE_FLAGS.values())}))?)"
    r"_len(?P<length_mode>mix|curriculum)(?:_trainChoices(?P<train_k_choices>\d+(?:-\d+)*))?"
    r"_trainK(?P<train_min_k>\d+)to(?P<train_max_k>\d+)"
    r"_testK(?P<test_min_k>\d+)to(?P<test_max_k>\d+)"
    r"_nodup(?P<distinct>[01])_iters(?P<step>\d+)\.pt",
    re.ASCII,
)


@dataclass(frozen=True, kw_only=True)
class CheckpointName:
    """The parameter values that a sorting checkpoint's file name encodes.

    A field is None if the file name omits it. File names do not include the seed, so each task
    needs its own folder.
    """

    prefix: Prefix
    vocab_n: int
    model: Literal["lstm", "custom"] | None = None
    """None for a transformer. Other models have this in place of `n_embd` to `attention_gate`."""
    n_embd: int | None = None
    n_heads: int | None = None
    n_layers: int | None = None
    without_pos: bool | None = None
    use_mlp: bool | None = None
    use_layernorm: bool | None = None
    norm_type: Norm | Literal["none"] | None = None
    """Only the long form of the name has `norm_type`, `qk_norm` and `attention_gate`."""
    qk_norm: QkNorm | None = None
    attention_gate: AttentionGate | None = None
    length_mode: Literal["mix", "curriculum"]
    """The regime `fixed` is written as `mix`, with equal `train_min_k` and `train_max_k`."""
    train_k_choices: tuple[int, ...] | None = None
    train_min_k: int
    train_max_k: int
    test_min_k: int
    test_max_k: int
    distinct: bool
    step: int

    @classmethod
    def of(cls, params: SortingParams, prefix: Prefix, step: int) -> Self:
        shortest, longest = params.length_limits
        return cls(
            prefix=prefix,
            vocab_n=params.vocab_n,
            **_model_fields(params),
            length_mode="curriculum" if params.regime == "curriculum" else "mix",
            train_k_choices=params.train_k_choices,
            train_min_k=longest if params.regime == "fixed" else shortest,
            train_max_k=longest,
            test_min_k=params.test_min_k,
            test_max_k=params.test_max_k,
            distinct=not params.allow_duplicates,
            step=step,
        ).normalized()

    def normalized(self) -> Self:
        """Return the canonical form of this name, so that two names of one run compare equal.

        A name has a long form, with `norm_type`, `qk_norm` and `attention_gate`, and a short form
        without them. The short form is canonical, unless the run uses RMSNorm, QK norm, an
        attention gate or `train_k_choices`.
        """
        name = self
        if choices := name.train_k_choices:
            name = replace(
                name,
                train_k_choices=choices if len(choices) > 1 else None,
                train_min_k=choices[0],
                train_max_k=choices[-1],
            )
        is_plain = name.norm_type != "rmsnorm" and name.qk_norm == name.attention_gate == "none"
        if is_plain and not name.train_k_choices:
            return replace(name, norm_type=None, qk_norm=None, attention_gate=None)
        return name

    def fields(self) -> dict[str, Any]:
        """Return the fields as a dict, without the fields that are None."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        choices = ""
        if self.train_k_choices:
            choices = "_trainChoices" + "-".join(map(str, self.train_k_choices))
        return (
            f"{self.prefix}_N{self.vocab_n}_{self._model_part()}"
            f"_len{self.length_mode}{choices}"
            f"_trainK{self.train_min_k}to{self.train_max_k}"
            f"_testK{self.test_min_k}to{self.test_max_k}"
            f"_nodup{self.distinct:d}_iters{self.step}.pt"
        )

    def _model_part(self) -> str:
        if self.model:
            return f"model{self.model}"
        part = (
            f"d{self.n_embd}_H{self.n_heads}_L{self.n_layers}"
            f"_npos{self.without_pos:d}_mlp{self.use_mlp:d}_ln{self.use_layernorm:d}"
        )
        if self.qk_norm and self.attention_gate:
            flags = f"{QK_NORM_FLAGS[self.qk_norm]}_{GATE_FLAGS[self.attention_gate]}"
            return f"{part}_norm{self.norm_type}_{flags}"
        return part


_READER = TypeAdapter(CheckpointName)


def parse_checkpoint_name(name: str) -> CheckpointName | None:
    if not (match := PATTERN.fullmatch(name)):
        return None
    values: dict[str, Any] = match.groupdict()
    for key, flags in (("qk_norm", QK_NORM_FLAGS), ("attention_gate", GATE_FLAGS)):
        values[key] = next((option for option in flags if flags[option] == values[key]), None)
    if choices := values["train_k_choices"]:
        values["train_k_choices"] = choices.split("-")
    return _READER.validate_python(values)


def group_folder(params: SortingParams) -> PurePosixPath:
    """Return the folder that holds a task's folder, such as `with_layernorm/dynamic/len_gen_k8`."""
    is_fixed = params.regime == "fixed"
    single = "_single" if is_fixed else ""
    if not params.trains_transformer:
        top, no_ln = _other_model(params), ""
    elif params.use_layernorm:
        top, no_ln = "with_layernorm", ""
    else:
        top, no_ln = "without_layernorm", "_no_ln"
    return PurePosixPath(
        top, "fixed" if is_fixed else "dynamic", f"len_gen{single}{no_ln}_k{params.train_max_k}"
    )


def _model_fields(params: SortingParams) -> dict[str, Any]:
    if not params.trains_transformer:
        return {"model": _other_model(params)}
    options = {"qk_norm": params.qk_norm, "attention_gate": params.attention_gate}
    is_long = set(options.values()) != {"none"} or params.train_k_choices
    # The GeGLU block has RMSNorm by default, which alone does not call for the long form.
    default_norm = "rmsnorm" if is_long and params.block == "geglu" else "layernorm"
    norm_type = params.norm_type or default_norm
    return {
        "n_embd": params.n_embd,
        "n_heads": params.n_heads,
        "n_layers": params.n_layers,
        "without_pos": params.position == "none",
        "use_mlp": params.use_mlp,
        "use_layernorm": params.use_layernorm,
        "norm_type": norm_type if params.use_layernorm else "none",
        **options,
    }


def _other_model(params: SortingParams) -> str:
    return "lstm" if params.model == "lstm" else "custom"
