# A learning rate for each problem and encoding, by successive halving: 9 rates for 200 steps, the
# best 3 for 600, and the best one for 1,800. That is a third of the steps of all 9 for 1,800.
study: algorithmic

params: {n_embd: 32, n_heads: 2, train_max_length: 10, eval_samples: 100, eval_every: 0}

grid:
  problem: [sort, reverse]
  position: [none, rope]
  lr: {from: 1e-4, to: 3e-2, count: 9, log: true}
  max_iters: [200, 600, 1800]
  seed: [1, 2]

tune: {over: [lr], budget: max_iters}

resources: {cpus: 1, mem: 2G, time: "0:15:00"}
