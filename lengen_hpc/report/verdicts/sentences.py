"""A verdict in words: its headline, and the remarks for its captions."""

import math
from itertools import product

from lengen_hpc.formatting import MAX_NAMED, count, listed
from lengen_hpc.report.verdicts.pairs import Named, Pair
from lengen_hpc.report.verdicts.ranking import MethodRanking

UNCLEAR = "not clearly different from"
NOT_COMPARABLE = "not comparable with"


def headline(verdict: MethodRanking) -> str:
    """Say in one sentence how the baseline, or else the best method, compares with the others."""
    opening = f"By {scope(verdict)}"
    if not verdict.tests and (obstacle := verdict.pairs[0].obstacle):
        return f"{opening}, there is no verdict, since {obstacle.reason}."
    if needed := verdict.seeds_needed:
        return f"{opening}, no verdict is possible with so few seeds: it takes at least {needed}."
    first = next(iter(verdict.ranking))
    subject = verdict.baseline or first
    others: dict[str, list[str]] = {}
    for pair in verdict.pairs:
        if subject in (pair.a, pair.b):
            other = pair.b if pair.a == subject else pair.a
            others.setdefault(_relation(subject, pair), []).append(_in_sentence(other))
    if list(others) == [UNCLEAR] and not verdict.baseline:
        best, second, *_ = verdict.ranking.values()
        rank = "shares the first rank, and" if math.isclose(best, second) else "ranks first, but"
        return f"{opening}, {_in_sentence(first)} {rank} is not clearly better than any other."
    relations = sorted(others, key=lambda text: (text == NOT_COMPARABLE, text == UNCLEAR))
    clauses = (f"{relation} {listed(others[relation])}" for relation in relations)
    return f"{opening}, {_in_sentence(subject)} is {', and '.join(clauses)}."


def scope(verdict: MethodRanking) -> str:
    """Say what the methods are compared on, as in `exact match on 3 problems`."""
    metric, across = verdict.runs.labels.name(verdict.goal.metric), verdict.across
    if not across:
        return metric
    if len(across) == 1 and across[0] in verdict.runs.problem_parameters:
        return f"{metric} on {count(len(verdict.problems), 'problem')}"
    return f"{metric} in {count(len(verdict.problems), 'setting')}"


def remarks(verdict: MethodRanking) -> list[str]:
    """Return the sentences for a caption that say how the runs were selected and counted."""
    sentences = [*verdict.runs.remarks, *verdict.summary.remarks]
    scores = verdict.scores.values()
    if diverged := sum(score == -math.inf for score in scores):
        sentences.append(f"Runs that diverged ({diverged}) count as the worst.")
    if failed := sum(map(math.isnan, scores)):
        sentences.append(
            f"Runs that failed or gave no value ({failed}) are left out. A verdict is given only "
            "if it also holds with those runs counted as the worst."
        )
    absent = set(product(verdict.methods, verdict.problems)) - verdict.values.keys()
    if lacking := listed(sorted({method.label for method, _ in absent})):
        sentences.append(
            f"Some problems have no run of {lacking}. Two methods are compared only on the "
            "problems that both have run."
        )
    seeds = (seed for of_method in verdict.seeds.values() for seed in of_method.values())
    if any(len(runs) > 1 for seed in seeds for runs in seed.values()):
        sentences.append("Runs that began with the same seed or checkpoint count as one seed.")
    if copied := [method.label for method, copies in verdict.copies.items() if copies]:
        sentences.append(
            f"Some seeds of {listed(copied)} agree in every metric, so they count as one seed."
        )
    first_pairs: dict[str, Pair] = {}
    for pair in verdict.pairs:
        if pair.obstacle:
            first_pairs.setdefault(pair.obstacle.reason, pair)
    # If no pair can be compared, the headline has the first reason.
    start = 0 if verdict.tests else 1
    for reason, pair in list(first_pairs.items())[start:MAX_NAMED]:
        sentences.append(f"{pair.a.label} and {pair.b.label} get no verdict, since {reason}.")
    return sentences


def _relation(subject: Named, pair: Pair) -> str:
    """Return how `subject` compares with the pair's other method, such as `better than`."""
    if pair.obstacle:
        return NOT_COMPARABLE
    if pair.verdict == "unclear":
        return UNCLEAR
    winner = pair.a if pair.verdict == "better" else pair.b
    return "better than" if subject == winner else "worse than"


def _in_sentence(method: Named) -> str:
    """Return a method's label, in quotes if it could be misread, as in `"none" is better`."""
    is_word = method.label.lower().split(" ")[0] in ("none", "no", "with", "without")
    return f'"{method.label}"' if is_word else method.label
