# Flip-flop (arXiv 2306.00946): a model that is trained with 80 % of ignored instructions is also
# tested with many more and many fewer. It takes under ten minutes of one core.
study: algorithmic

params:
  problem: flip_flop
  train_max_length: 64
  test_max_length: 128
  n_embd: 32
  n_heads: 2
  max_iters: 1500
  batch_size: 32
  warmup_iters: 100
  lr: 3e-3
  stop_every: 0
  eval_every: 500
  eval_samples: 50
  curve_samples: 4

grid:
  position: [rope, forgetting, cope]
  seed: [1, 2, 3]

tests:
  sparse: {problem.test_p_ignore: 0.98}
  dense: {problem.test_p_ignore: 0.1}

resources: {cpus: 1, mem: 2G, time: "0:15:00"}
