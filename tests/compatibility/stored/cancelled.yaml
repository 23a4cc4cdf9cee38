study: sorting
grid:
  train_max_k:
  - 2
  - 3
  - 4
  seed:
  - 1
  - 2
exclude:
- train_max_k: 4
search:
  axis: train_max_k
  metric: gen_em
  threshold: 0.9
resources:
  gpus: 1
  cpus: 2
  mem: 2G
  time: '1:00:00'
  tasks_per_gpu: 1
