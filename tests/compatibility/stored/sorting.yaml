study: sorting
params:
  n_layers: 1
  n_embd: 12
  n_heads: 2
  batch_size: 13
  lr: 0.01
  max_iters: 91
  eval_every: 20
  eval_samples: 37
  vocab_n: 7
  test_min_k: 4
  test_max_k: 5
  use_mlp: false
grid:
  train_max_k:
  - 3
  - 4
  seed:
  - 1
  - 2
