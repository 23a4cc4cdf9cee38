"""The RoPE scaling study: how well a pretrained model reads beyond its context length."""
