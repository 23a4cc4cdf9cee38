"""Prints its loss, and saves nothing."""

import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--seed", type=int)
options = parser.parse_args()

weight = float(options.seed)
for epoch in range(3):
    weight -= options.lr * 2 * weight
    print(f"epoch {epoch} val loss {weight**2}")
