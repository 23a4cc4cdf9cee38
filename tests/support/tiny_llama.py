"""A random model with its own tokenizer, saved as a pretrained one is."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

from lengen_hpc.studies.rope import passkey
from project import VERSE

NATIVE_CONTEXT = 128
SHAPE = {
    **{"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16},
    # Large weights give sharp attention, in which positions matter.
    **{"initializer_range": 0.5, "max_position_embeddings": NATIVE_CONTEXT},
}


def tiny_tokenizer(texts, vocab_size, special_tokens=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        initial_alphabet=alphabet,
        special_tokens=list(special_tokens),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def save_tiny_model(folder, model_type="llama", vocab_size=380, **changes):
    prompt = passkey.INSTRUCTION + passkey.FILLER + passkey.KEY + passkey.QUESTION
    tokenizer = tiny_tokenizer([VERSE[:200], prompt * 9], vocab_size)
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=vocab_size, **SHAPE | changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
