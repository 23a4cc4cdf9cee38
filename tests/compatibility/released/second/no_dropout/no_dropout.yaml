study: subclass:OwnStudy
params: {n_layers: 1, n_embd: 4, n_heads: 1, batch_size: 5, lr: 0.03, eval_samples: 7, use_mlp: false, max_iters: 9, vocab_n: 5, train_max_k: 3, test_min_k: 4,
  test_max_k: 4, init_from: gpt2}
grid: {dropout: [0]}
