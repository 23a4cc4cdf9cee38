"""The cost of refusing a spec that exceeds the limits, compared with refusing a typo."""

import tempfile
from pathlib import Path

from measuring import median

HEAD = "study: sorting\n"


def specs() -> dict[str, str]:
    def axis(count: int) -> str:
        return f"[{', '.join(map(str, range(1, count + 1)))}]"

    lists = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    merges = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
    return {
        "a typo": "grid: {sead: 1}",
        "1,001,000 tasks": f"grid: {{seed: {axis(1001)}, max_iters: {axis(1000)}}}",
        "long axes": f"grid: {{seed: {axis(24_900)}, max_iters: {axis(24_900)}}}",
        "1 MB of values": f"grid: {{seed: {axis(130_000)}}}",
        "5 MB": "#" * 5_000_000,
        "deep nesting": f"grid: {'[' * 900_000}",
        "an alias bomb": f"a0: &a0 [1]\n{lists}grid: {{seed: *a12}}",
        "a merge bomb": f"a0: &a0 {{seed: 1}}\n{merges}grid: *a40",
        "aliased includes": f"grid: &g {{seed: {axis(1000)}}}\ninclude: [{'*g, ' * 200_000}]",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = {}
        for number, (name, body) in enumerate(specs().items()):
            paths[name] = Path(folder, f"{number}.yaml")
            paths[name].write_text(HEAD + body)
        costs = {
            name: median("-m", "lengen_hpc.submit", path, "--root", folder, status=2)
            for name, path in paths.items()
        }
    for name, cost in costs.items():
        ratio = cost.seconds / costs["a typo"].seconds
        print(f"{name:<18}{cost.seconds:5.2f} s ({ratio:.1f}x) {cost.megabytes:5.0f} MB")


if __name__ == "__main__":
    main()
