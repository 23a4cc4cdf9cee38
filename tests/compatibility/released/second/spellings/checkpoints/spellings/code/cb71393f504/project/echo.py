"""Scores the exact text of its arguments. Seed 2 fails until MARKS is set."""

import os
import sys
import zlib

seed, *values = sys.argv[1:]
assert seed == "1" or "MARKS" in os.environ
print("got", *values)
print("checksum", zlib.crc32(" ".join(values).encode()))
