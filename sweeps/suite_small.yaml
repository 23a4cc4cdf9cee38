# Four problems, trained up to length 8 and tested up to 24: 12 tasks, for two cores.
study: algorithmic

params:
  train_max_length: 8
  problem.vocab_size: 24   # of sort, the only one here that takes it
  n_heads: 2
  batch_size: 32
  max_iters: 2500
  stop_every: 250
  stop_samples: 1000
  eval_every: 250
  eval_samples: 100

grid:
  problem: [binary_majority, sort, repeat_copy, parity]
  seed: [0, 1, 2]

resources: {cpus: 1, mem: 2G, time: "0:10:00"}
