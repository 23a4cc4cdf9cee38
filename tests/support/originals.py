"""Checkpoints in the original script's format, and its model worked out by hand from one."""

import torch
from torch.nn import functional

VOCAB_N, WIDTH, HEADS = 40, 8, 2
# The newer script's flags, by their part of the name.
FLAGS = {
    **{"qkn": "use_qk_norm", "qkrms": "use_rms_qk_norm"},
    **{"gate": "use_gated_attention", "gateelem": "use_elementwise_attn_output_gate"},
}


def original(layers=1, mlp=True, norm=True, positions=False, prefix="", noise=0, **training):
    generator = torch.Generator().manual_seed(noise)
    maps = {"attn.c_attn": (3 * WIDTH, WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    maps |= {"mlp.fc_1": (3 * WIDTH, WIDTH), "mlp.fc_2": (WIDTH, 3 * WIDTH)} if mlp else {}
    maps |= dict.fromkeys(["ln_1", "ln_2"][: norm * (1 + mlp)], (WIDTH,))
    maps = {f"h.{layer}.{name}": shape for layer in range(layers) for name, shape in maps.items()}
    maps |= {"ln_f": (WIDTH,)} if norm else {}
    shapes = {"wte.weight": (VOCAB_N + 1, WIDTH), "wpe.weight": (65, WIDTH)}
    for name, shape in maps.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    state = {f"transformer.{k}": torch.randn(s, generator=generator) / 2 for k, s in shapes.items()}
    state["transformer.wpe.weight"] *= positions
    state["lm_head.weight"] = state["transformer.wte.weight"]
    return {
        "model": {prefix + key: value for key, value in state.items()},
        "model_config": {
            **{"block_size": 32, "vocab_size": VOCAB_N + 1, "max_seq_len": 65, "n_embd": WIDTH},
            **{"n_layers": layers, "n_heads": HEADS, "without_pos": not positions},
            **{"use_mlp": mlp, "use_layernorm": norm},
        },
        "train_config": {
            **{"vocab_n": VOCAB_N, "train_min_k": 2, "train_max_k": 8, "length_mode": "mix"},
            **{"test_min_k": 17, "test_max_k": 32, "seed": 1337, "max_iters": 100},
            **training,
        },
        "iters_done": 100,
    }


def newer(*flags, norm_type="layernorm", noise=0, **settings):
    """A checkpoint of the newer script, with these of `FLAGS` on."""
    content = original(norm=norm_type != "none", noise=noise, **settings)
    options = {key: flag in flags for flag, key in FLAGS.items()} | {"norm_type": norm_type}
    content["model_config"] |= options
    content["train_config"] = {"train_k_choices": None} | content["train_config"] | options

    maps = dict.fromkeys(["q_norm", "k_norm"] if "qkn" in flags else [], (WIDTH // HEADS,))
    if "gate" in flags or "gateelem" in flags:
        maps["c_gate"] = (HEADS if "gate" in flags else WIDTH, WIDTH)
    state, generator = content["model"], torch.Generator().manual_seed(noise + 1000)
    for block in [key.removesuffix("c_proj.bias") for key in state if key.endswith("c_proj.bias")]:
        for name, shape in maps.items():
            state[f"{block}{name}.weight"] = torch.randn(shape, generator=generator)
            state[f"{block}{name}.bias"] = torch.randn(shape[:1], generator=generator)
    rms = [".ln_"] if norm_type == "rmsnorm" else []
    if "qkrms" in flags:
        rms.append("_norm.")
    for key in [key for key in state if key.endswith("bias") and any(n in key for n in rms)]:
        del state[key]
    return content


def save(content, folder, prefix="Final"):
    model, training = content["model_config"], content["train_config"]
    options = choices = ""
    if "norm_type" in model:
        flags = "".join(f"_{flag}{model[key]:d}" for flag, key in FLAGS.items())
        options = f"_norm{model['norm_type']}{flags}"
    if lengths := training.get("train_k_choices"):
        choices = "_trainChoices" + "-".join(map(str, sorted(set(lengths))))
    name = (
        f"{prefix}_N{VOCAB_N}_d{WIDTH}_H{HEADS}_L{model['n_layers']}_npos{model['without_pos']:d}"
        f"_mlp{model['use_mlp']:d}_ln{model['use_layernorm']:d}{options}"
        f"_len{training['length_mode']}{choices}"
        f"_trainK{training['train_min_k']}to{training['train_max_k']}_testK17to32_nodup1_iters100.pt"
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(content, folder / name)
    return folder / name


def logits(content, tokens):
    state = {key.partition("transformer.")[2]: value for key, value in content["model"].items()}

    config = content["model_config"]
    stream_norm = config.get("norm_type", "layernorm" if config["use_layernorm"] else "none")
    qk_norm = "rmsnorm" if config.get("use_rms_qk_norm") else "layernorm"
    qk_norm = qk_norm if config.get("use_qk_norm") else "none"

    def linear(name, x):
        return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]

    def norm(name, x, kind=stream_norm):
        if kind == "none":
            return x
        weight = state[f"{name}.weight"]
        if kind == "rmsnorm":
            return weight * x / (x.square().mean(dim=1, keepdim=True) + 1e-6).sqrt()
        return functional.layer_norm(x, weight.shape, weight, state[f"{name}.bias"])

    x = state["wte.weight"][tokens] + state["wpe.weight"][: len(tokens)]
    future = torch.full((len(tokens),) * 2, -torch.inf).triu(1)
    for h in (f"h.{layer}" for layer in range(config["n_layers"])):
        read = norm(f"{h}.ln_1", x)
        parts, heads = linear(f"{h}.attn.c_attn", read).chunk(3 * HEADS, dim=1), []
        for head in range(HEADS):
            q, k, v = parts[head::HEADS]
            q, k = norm(f"{h}.attn.q_norm", q, qk_norm), norm(f"{h}.attn.k_norm", k, qk_norm)
            mixed = (q @ k.T / (WIDTH / HEADS) ** 0.5 + future).softmax(dim=1) @ v
            if config.get(FLAGS["gate"]) or config.get(FLAGS["gateelem"]):
                mixed *= linear(f"{h}.attn.c_gate", read).chunk(HEADS, dim=1)[head].sigmoid()
            heads.append(mixed)
        x = x + linear(f"{h}.attn.c_proj", torch.cat(heads, dim=1))
        if config["use_mlp"]:
            hidden = linear(f"{h}.mlp.fc_1", norm(f"{h}.ln_2", x))
            x = x + linear(f"{h}.mlp.fc_2", functional.gelu(hidden, approximate="tanh"))
    return norm("ln_f", x) @ state["wte.weight"].T
