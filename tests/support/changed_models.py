"""The ways in which a user's `build_model` may change the built-in transformer."""

import torch
from torch import nn

from lengen_hpc.studies.sorting.study import SortingStudy
from lengen_hpc.training.transformer import Transformer


class Sharper(Transformer):
    def forward(self, tokens, start=0, places=None):
        return 3 * super().forward(tokens, start, places)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.head = nn.Linear(inner.architecture.vocab_size, inner.architecture.vocab_size)

    def forward(self, tokens, start=0, places=None):
        return self.head(self.inner(tokens, start, places))


class Noisy(nn.BatchNorm1d):
    def forward(self, stream):
        normed = super().forward(stream.flatten(0, -2)).view_as(stream)
        return nn.functional.dropout(normed, 0.5, self.training)


def forward_hook(model):
    model.register_forward_hook(lambda module, inputs, logits: -3 * logits)
    return model


def inner_hook(model):
    model.blocks[0].attention.register_forward_pre_hook(lambda _, given: (-given[0], given[1]))
    return model


def patched_forward(model):
    forward = model.forward
    model.forward = lambda *given, **named: forward(*given, **named).flip(-1)
    return model


def extra_parameter(model):
    model.gain = nn.Parameter(torch.ones(()))
    model.register_forward_hook(lambda module, inputs, logits: module.gain * logits)
    return model


def setting(name, value_of):
    def change(model):
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, value_of(model))
        return model

    return change


CHANGES = {
    "forward hook": forward_hook,
    "inner hook": inner_hook,
    "patched forward": patched_forward,
    "extra parameter": extra_parameter,
    "subclass": lambda model: Sharper(model.architecture),
    "wrapper": Wrapper,
    "replaced submodule": setting("blocks.0.mlp.norm_after", lambda _: nn.Tanh()),
    "changed setting": setting("norm.eps", lambda _: 1.0),
    "shared block": setting("blocks.1", lambda model: model.blocks[0]),
    "dropout and batch norm": setting("norm", lambda model: Noisy(model.architecture.n_embd)),
}


def changed_study(base, change):
    """A subclass of this study. Its `built` has every model that it has built."""

    class Changed(base):
        def __init__(self):
            super().__init__()
            self.built = []

        def recipe(self, params, workspace):
            built = self.built

            class Recipe(type(super().recipe(params, workspace))):
                def build_model(self):
                    built.append(change(super().build_model()))
                    return built[-1]

            return Recipe(params, workspace)

    return Changed


NegatedSorting = changed_study(SortingStudy, forward_hook)
