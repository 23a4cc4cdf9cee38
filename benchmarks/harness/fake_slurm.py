"""A few lines of shell in place of SLURM, which keep every job pending."""

import os
from pathlib import Path

SLURM_PROGRAMS = {
    "sbatch": r"""
        [ "$1" = --test-only ] && exit
        id=$(($(wc -l < "$HERE/queue") + 1000000))
        name=$(sed -n 's/^#SBATCH --job-name=//p' "$1")
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        if [ "$last" ]; then seq -f "${id}_%.0f|PENDING|Priority||$name" 0 "$last"
        else echo "$id|PENDING|Priority||$name"; fi >> "$HERE/queue"
        echo "Submitted batch job $id"
    """,
    "squeue": 'echo squeue >> "$HERE/calls"; cat "$HERE/queue"',
    "sacct": 'echo sacct >> "$HERE/calls"',
    **dict.fromkeys(("srun", "scontrol", "sinfo"), ""),
}


def install_fake_slurm(folder: Path) -> dict[str, str]:
    """Write the fake SLURM programs into a folder, and return the variables that select them."""
    for name, body in SLURM_PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "queue").touch()
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "HERE": str(folder), "LENGEN_ROOT": str(folder / "root")}
