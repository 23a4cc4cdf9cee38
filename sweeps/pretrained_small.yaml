# SmolLM2-135M counts from one number to another: with four shots, and then after a LoRA on counts
# of up to 6 numbers. 4 tasks, for two cores and 6 GB. It needs the extra `pretrained`.
study: pretrained

params:
  model: HuggingFaceTB/SmolLM2-135M
  problem: count
  shots: 4
  train_max_length: 6
  test_lengths: [3, 6, 12, 24, 48]
  eval_samples: 40
  eval_every: 20
  curve_samples: 4

grid:
  seed: [1, 2]

stages:
  - {max_iters: 60, lora_rank: 8}

labels: {stage=0: four shots, stage=1: four shots and a LoRA}

resources: {cpus: 1, mem: 3G, time: "0:30:00"}
