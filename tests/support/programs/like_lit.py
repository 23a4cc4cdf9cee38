"""Does what `lit.py` does with SLURM's variables and with its files, without Lightning."""

import os
import sys
import time
from pathlib import Path

if {"SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"} & os.environ.keys():
    sys.exit("devices=2 does not match the tasks that srun has started")
folder, held = Path(sys.argv[1]), Path(os.environ["MARKS"], "held")
logs = folder / f"lightning_logs/version_{len(list(folder.glob('lightning_logs/*')))}"
logs.mkdir(parents=True)
with (logs / "metrics.csv").open("w", buffering=1) as log:
    print("loss,ranks,step", file=log)
    for step in range(6 * (folder / "last.ckpt").exists(), 12):
        print(f"{1 / (1 + step)},,{step}\n,2.0,{step}", file=log)
        if step == 5:
            (folder / "last.ckpt").touch()
        if step == 7 and not held.exists():
            held.touch()
            time.sleep(600)
