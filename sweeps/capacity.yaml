# Does more capacity generalize worse? Three neighbours of the headline's `fixed` cell, at the
# published recipe: without LayerNorm, with an MLP, and with a second layer.
study: sorting

params: {regime: fixed, train_max_k: 4, seed: 1337}

include:
  - {n_layers: 1, use_mlp: false, use_layernorm: false}
  - {n_layers: 1, use_mlp: true, use_layernorm: true}
  - {n_layers: 2, use_mlp: false, use_layernorm: true}

resources: {cpus: 1, mem: 2G, time: "4:00:00"}
