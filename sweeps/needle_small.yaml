# SmolLM2-135M looks for one code, in filler and among other codes, by length and depth.
# 2 tasks, for two cores and 4 GB. It needs the extra `pretrained`.
study: pretrained

params:
  model: HuggingFaceTB/SmolLM2-135M
  train_min_length: 256
  train_max_length: 256   # nothing is trained: longer contexts are compared with this one
  test_lengths: [256, 512, 1024, 2048]
  eval_samples: 8

grid:
  problem: [needle, many_keys]

tests:
  by_depth: {problem.depth: [0, 0.25, 0.5, 0.75, 1]}

resources: {cpus: 1, mem: 3G, time: "0:30:00"}
