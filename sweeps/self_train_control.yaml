# The steps and schedules of self_train.yaml, on the true answers of its first lengths alone.
extends: self_train.yaml

stages:
  - warmup_iters: 20
    each:
      max_iters: [400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400, 400]
