# The algorithmic table of Huang et al. (arXiv 2410.02140): 8 problems, with learned positions and
# with none, each at the size that their search chose. 16 cells x 5 seeds = 80 tasks, for GPUs.
# The study's defaults are their recipe. They add seeds until five are perfect at the training
# lengths, and keep only those; perfect_runs.csv has such means.
study: algorithmic

include:
  - {problem: binary_majority, position: [learned, none], n_layers: 1, n_heads: 1, n_embd: 16, seed: &seeds [0, 1, 2, 3, 4]}
  - {problem: majority, position: learned, n_layers: 1, n_heads: 2, n_embd: 256, seed: *seeds}
  - {problem: majority, position: none, n_layers: 1, n_heads: 1, n_embd: 64, seed: *seeds}
  - {problem: interleaved_majority, position: learned, n_layers: 2, n_heads: 4, n_embd: 256, lr: 1e-4, seed: *seeds}
  - {problem: sort, position: learned, n_layers: 1, n_heads: 2, n_embd: 256, lr: 1e-4, seed: *seeds}
  - {problem: sort, position: none, n_layers: 1, n_heads: 1, n_embd: 256, seed: *seeds}
  - {problem: unique_copy, position: learned, n_layers: 2, n_heads: 1, n_embd: 64, seed: *seeds}
  - {problem: unique_copy, position: none, n_layers: 4, n_heads: 4, n_embd: 256, seed: *seeds}
  - {problem: repeat_copy, position: [learned, none], n_layers: 4, n_heads: 4, n_embd: 256, seed: *seeds}
  - {problem: parity, position: learned, n_layers: 4, n_heads: 2, n_embd: 256, lr: 1e-4, seed: *seeds}

  # For these, no smaller model was perfect at the training lengths. They keep every seed.
  - &large {problem: binary_addition, position: [learned, none], n_layers: 12, n_heads: 12, n_embd: 768,
            lr: 1e-4, max_iters: 60000, warmup_iters: 3000, seed: *seeds}
  - {<<: *large, problem: interleaved_majority, position: none}
  - {<<: *large, problem: parity, position: none, lr: 3e-5}

resources: {gpus: 1, cpus: 2, mem: 16G, time: "8:00:00"}
