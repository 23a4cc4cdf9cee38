study: mine:Fitting
params:
  n_embd: 4
  n_heads: 1
  batch_size: 5
  max_iters: 7
  lr: 0.1
  eval_samples: 3
  n_layers: 1
  mlp_ratio: 1
  position: none
  index_hints: false
  train_max_digits: 2
  test_max_digits: 2
grid:
  dropout:
  - 0.1
  regime:
  - fixed
include:
- dropout: 0
  regime: mix
