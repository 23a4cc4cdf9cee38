study: addition
params:
  n_layers: 1
  n_embd: 12
  n_heads: 2
  batch_size: 13
  lr: 0.01
  max_iters: 31
  eval_every: 20
  eval_samples: 37
  test_max_digits: 3
  hint_symbols: 7
  mlp_ratio: 1
grid:
  position:
  - fire
  randomize_positions:
  - false
  train_max_digits:
  - 1
  - 2
  init_seed:
  - 1
  - 2
include:
- position: coupling
  max_positions: 9
  train_max_digits: 2
