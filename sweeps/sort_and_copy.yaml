# Three more cells of the table of Huang et al. (arXiv 2410.02140), at their recipe: 4 tasks.
study: algorithmic

params: {n_embd: 64}

include:
  - {problem: sort, n_layers: 1, n_heads: 2, position: learned, seed: [0, 1]}
  - {problem: unique_copy, n_layers: 2, n_heads: 1, position: [learned, none], seed: 0}

resources: {cpus: 1, mem: 2G, time: "1:00:00"}
