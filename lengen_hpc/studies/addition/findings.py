"""What the addition study's numbers say."""

from collections.abc import Iterator

from lengen_hpc.formatting import count, first_few
from lengen_hpc.report.runs import Runs, labels
from lengen_hpc.studies.addition.params import THRESHOLD
from lengen_hpc.studies.addition.tables import SHARES, addition_tables
from lengen_hpc.sweep.study import Finding


def addition_findings(runs: Runs) -> Iterator[Finding]:
    tables = addition_tables(runs)
    summary = tables["summary"].assign(name=labels(tables["summary"], runs.distinguishing))
    # Both tables have their configurations in the same order.
    of_reach = tables["variance"].query("metric == 'reach'").reset_index()
    summary = summary.join(of_reach[SHARES])
    for _, row in summary.sort_values("median_reach", ascending=False).iterrows():
        text = (
            f"{row['name']}: trained on up to {row['train_max_digits']} digits, the median of "
            f"{count(row['n_runs'], 'run')} reaches {row['median_reach']:g}; the best reaches "
            f"{row['best_reach']}, and the worst {row['worst_reach']}."
        )
        if row[SHARES].notna().all():
            text += (
                f" Of that variance, {row['share_init']:.0%} goes with the weights and "
                f"{row['share_data_order']:.0%} with the data order."
            )
        yield Finding(text)
    if not (weak := summary[summary["mean_in_dist_em"] < THRESHOLD]).empty:
        yield Finding(
            f"These score under {THRESHOLD} even at their training lengths, so they say little of "
            f"longer ones: {first_few(weak['name'])}."
        )
