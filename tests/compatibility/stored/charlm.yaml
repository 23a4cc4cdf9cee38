study: charlm
params:
  n_layers: 1
  n_embd: 12
  n_heads: 2
  batch_size: 13
  lr: 0.01
  max_iters: 31
  eval_every: 20
  eval_samples: 37
  corpus: verse.txt
  train_length: 7
  mlp_ratio: 1
grid:
  position:
  - learned
  - rope
  seed:
  - 1
  - 2
