# The published headline at the published recipe: one attention-only layer, trained on lists of at
# most 4 numbers and tested on 17 to 32. These are 9 of the 504 tasks in sorting.yaml.
study: sorting

params:
  n_layers: 1
  use_mlp: false
  use_layernorm: true
  train_max_k: 4

grid:
  regime: [fixed, mix, curriculum]
  seed: [1337, 2337, 3337]

resources: {cpus: 1, mem: 2G, time: "2:00:00"}
