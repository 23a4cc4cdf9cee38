"""Sums a number over the processes that torchrun has started."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(float(sys.argv[1]) + dist.get_rank())
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(f"total {total.item()}")
dist.destroy_process_group()
