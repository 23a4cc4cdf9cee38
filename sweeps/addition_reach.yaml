# Position coupling from 10 digits to 2.5 times that, in under ten minutes a run on one core.
study: addition

params:
  position: coupling
  train_max_digits: 10
  test_max_digits: 27
  max_positions: 30
  # The tests use the table's first rows, which uniform offsets seldom train.
  end_offsets: 0.4
  # Positions that never meet in training must not attend to each other by chance. Wide heads and a
  # strong decay see to that.
  n_layers: 1
  n_embd: 512
  n_heads: 2
  mlp_ratio: 1
  weight_decay: 2.5
  max_iters: 6000
  batch_size: 32
  lr: 2e-4
  min_lr: 0
  warmup_iters: 300
  eval_every: 1000

grid:
  init_seed: [1, 2, 3]
  data_seed: [1, 2]

resources: {cpus: 1, mem: 2G, time: "0:20:00"}
