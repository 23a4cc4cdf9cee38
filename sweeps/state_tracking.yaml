# DeltaNet on the parity of independent bits, with and without negative eigenvalues
# (arXiv 2411.12537), at a size that takes about a quarter of an hour of one core.
study: algorithmic

params:
  problem: modular_addition
  problem.modulus: 2
  model: deltanet
  model.hidden: 32
  model.heads: 2
  train_min_length: 3
  train_max_length: 40
  test_max_length: 255
  max_iters: 3000
  warmup_iters: 200
  lr: 3e-3
  stop_every: 0
  eval_samples: 50
  curve_samples: 4

grid:
  model.negative_eigenvalues: [true, false]
  seed: [1, 2, 3]

resources: {cpus: 1, mem: 2G, time: "0:15:00"}
