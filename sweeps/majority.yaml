# Three cells of the table of Huang et al. (arXiv 2410.02140), at their recipe: 18 tasks.
study: algorithmic

params: {n_layers: 1, n_heads: 1}

include:
  - {problem: binary_majority, position: [learned, none], n_embd: 16, seed: [0, 1, 2, 3, 4]}
  - {problem: majority, position: none, n_embd: 64, seed: [0, 1, 2, 3, 4, 5, 6, 7]}

resources: {cpus: 1, mem: 2G, time: "0:30:00"}
