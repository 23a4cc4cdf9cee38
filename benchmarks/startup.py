"""The time to plan the published sweep, compared with the time to import torch."""

import tempfile
from pathlib import Path

from measuring import median

SPEC = Path(__file__).parent.parent / "sweeps/sorting.yaml"


def main() -> None:
    baseline = median("-c", "import torch").seconds
    with tempfile.TemporaryDirectory() as root:
        flags = ("--dry-run", "--json", "--root", root)
        planning = median("-m", "lengen_hpc.submit", SPEC, *flags).seconds
    print(f"import torch             {baseline:.2f} s")
    print(f"submit --dry-run --json  {planning:.2f} s  ({planning / baseline:.2f}x)")


if __name__ == "__main__":
    main()
