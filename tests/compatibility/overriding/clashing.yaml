study: mine:Clashing
params:
  n_embd: 4
  n_heads: 1
  batch_size: 5
  max_iters: 7
  lr: 0.1
  eval_samples: 3
  vocab_n: 5
  train_max_k: 3
  test_min_k: 4
  test_max_k: 4
  use_mlp: false
  position: rope
  randomize_positions: true
  save_every_seconds: 0
grid:
  n_layers:
  - 1
  - 2
