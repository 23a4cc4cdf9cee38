# Position coupling against two baselines, from length 10. A run takes two minutes of one core.
study: algorithmic

params:
  train_max_length: 10
  test_max_length: 32
  max_positions: 34
  # Positions that never meet in training must not attend to each other by chance, so the heads
  # are wide.
  block: geglu
  n_layers: 1
  n_embd: 512
  n_heads: 2
  mlp_ratio: 1
  max_iters: 2000
  stop_every: 0
  batch_size: 32
  lr: 2e-4
  schedule: cosine
  warmup_iters: 100
  optimizer.betas: [0.9, 0.95]
  weight_decay: 0.3
  clip_norm: null

grid:
  problem: [repeat_copy, parity_scratchpad]
  position: [coupled, rope, none]
  seed: [1, 2, 3]

# Without coupling, one layer cannot learn these problems at all. So the baselines also get two.
include:
  - {problem: [repeat_copy, parity_scratchpad], position: [rope, none], seed: [1, 2, 3],
     n_layers: 2, n_embd: 128, lr: 1e-3, max_iters: 4000}

resources: {cpus: 1, mem: 2G, time: "0:15:00"}
