"""A random causal model with a tokenizer and a chat template, and tasks that run it."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from lengen_hpc.problems import contexts
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.study import PretrainedStudy
from lengen_hpc.sweep.components import with_components
from text_problems import WORDS
from tiny_llama import tiny_tokenizer
from workspaces import Workspace

CHAT_TEMPLATE = (
    "{% for message in messages %}<turn>{{ message.role }}\n{{ message.content }}</turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
ROTARY = {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
SETTINGS = {
    "llama": ROTARY | {"max_position_embeddings": 32},
    "mistral": ROTARY | {"sliding_window": 6},
    "gemma2": ROTARY | {"sliding_window": 6, "final_logit_softcapping": 5.0},
    "gpt2": {"n_positions": 96},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3},
    "mamba": {"state_size": 4},
}
TASK = {
    **{"problem": "text_problems:copy_words", "train_max_length": 3, "test_lengths": [2, 5]},
    **{"eval_samples": 8, "curve_samples": 2, "batch_size": 4, "device": "cpu"},
}


def save_language_model(folder, model_type="llama", **changes):
    texts = [f"Words: {' '.join(WORDS)}\nCopy: {' '.join(WORDS)}", *contexts.FILLER]
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=tiny_tokenizer(texts, 340, ["<end>", "<turn>", "</turn>"]),
        eos_token="<end>",
        chat_template=CHAT_TEMPLATE,
    )
    # Large weights give sharp attention, in which positions matter.
    settings = SHAPE | {"initializer_range": 0.3} | SETTINGS.get(model_type, {}) | changes
    special = {"eos_token_id": 0, "bos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **special, **settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def pinned(model, **changes):
    values = TASK | {"model": model} | changes
    study = PretrainedStudy()
    study.params_class = with_components(PretrainedParams, [values])
    return study, study.pin(study.params_class(**values))


class Task(Workspace):
    """A task that has run in this process. It keeps the state of every step."""

    def __init__(self, folder, model, saved=None, previous=None, **changes):
        super().__init__(folder, saved, previous and previous.folder)
        self.stage = previous.stage + 1 if previous else 0
        self.study, self.params = pinned(model, **changes)
        self.outcome = self.study.run(self.params, self)
        (self.path,) = folder.glob("Final_*.pt")

    def progress(self, step, steps, state=None):
        self.steps.append((step, steps))
        if state and step < steps:
            self.states[step] = state()

    @property
    def weights(self):
        return torch.load(self.path, weights_only=True)["model"]
