# Sorting from true answers of up to 6 numbers. Each stage then adds one length, on the answers that
# the model gave before it. A seed takes under ten minutes on one core.
study: algorithmic

params:
  problem: sort
  problem.vocab_size: 48
  position: rope
  n_heads: 2
  train_max_length: 6
  test_max_length: 32
  max_iters: 2500
  lr: 3e-3
  weight_decay: 0.1
  stop_every: 0
  eval_every: 0

grid:
  seed: [1, 2, 3]

stages:
  - self_train: true
    max_iters: 400
    warmup_iters: 20
    each: {train_max_length: {from: 7, to: 24}}

resources: {cpus: 1, mem: 2G, time: "0:30:00"}
