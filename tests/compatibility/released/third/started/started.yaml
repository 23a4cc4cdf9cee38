study: algorithmic
params: {n_layers: 1, n_embd: 4, n_heads: 1, batch_size: 5, lr: 0.03, eval_samples: 7, problem: parity, mlp_ratio: 1, max_iters: 9, stop_samples: 7, curve_samples: 3,
  train_max_length: 4, test_max_length: 6, save_every_seconds: 0}
grid: {position: [none], init_from: [start.pt]}
