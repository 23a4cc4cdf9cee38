"""The sentences in which `lengen explain` states its findings.

A finding claims a cause of failure only if a remedy for that cause was tested, and helped.
"""

from collections.abc import Iterator
from statistics import median_low

from scipy import stats

from lengen_hpc.explain.explanation import Explanation, Remedy
from lengen_hpc.formatting import count
from lengen_hpc.sweep.scores import DEFAULT_THRESHOLD, Reach, default_reach

SIGNIFICANCE = 0.05
HELPS, HURTS, UNCLEAR = "helps", "hurts", "no clear change"


def explanation_findings(explanation: Explanation) -> list[str]:
    return [
        *_lengths(explanation),
        _errors(explanation),
        *_attention(explanation),
        *_remedies(explanation),
    ]


def reach_of(explanation: Explanation) -> Reach:
    return default_reach(explanation.scores)


def verdict(remedy: Remedy, tried: int) -> str:
    """Return whether a remedy helps, hurts, or makes no clear change.

    The verdict comes from McNemar's exact test, with a Bonferroni correction. `tried` is the number
    of remedies that were tried.
    """
    changed = remedy.mended + remedy.broken
    if not changed or stats.binomtest(remedy.mended, changed).pvalue >= SIGNIFICANCE / tried:
        return UNCLEAR
    return HELPS if remedy.mended > remedy.broken else HURTS


def picked(explanation: Explanation) -> Remedy | None:
    """Return the best remedy, or None if no remedy beat the unchanged model.

    Remedies are compared on the samples that chose their settings, not on the held-out samples.
    """
    best = max(explanation.remedies, key=_picking_score, default=None)
    return best if best and _picking_score(best) > explanation.picking_score else None


def _picking_score(remedy: Remedy) -> float:
    return remedy.picking_scores[remedy.setting]


def _lengths(explanation: Explanation) -> Iterator[str]:
    scores, fails_at = explanation.scores, reach_of(explanation).fails_at
    trained = f"The model was trained up to length {explanation.trained_length}."
    if fails_at is None:
        yield (
            f"{trained} Its exact match is at least {DEFAULT_THRESHOLD} at every length scored, "
            f"up to {max(scores)}."
        )
        return
    yield (
        f"{trained} Its exact match first falls below {DEFAULT_THRESHOLD} at length {fails_at}, "
        f"where it is {scores[fails_at]:.2f}."
    )
    if explanation.trained_score < DEFAULT_THRESHOLD:
        yield (
            f"The model scores only {explanation.trained_score:.2f} at its longest training "
            "length, so length is not the only cause of its errors."
        )


def _errors(explanation: Explanation) -> str:
    errors, samples = explanation.first_errors, count(explanation.samples, "fresh sample")
    if not errors:
        return f"At length {explanation.length}, the model gets all {samples} right."
    error = "departure from the reference answer" if explanation.is_judged else "error"
    text = (
        f"At length {explanation.length}, the model gets {len(errors)} of {samples} wrong. The "
        f"median first {error} is at token {median_low(errors)}, in answers of up to "
        f"{explanation.answer_tokens} tokens."
    )
    trained_tokens = explanation.trained_answer_tokens
    if explanation.answer_tokens > trained_tokens:
        later_share = sum(position > trained_tokens for position in errors) / len(errors)
        text += (
            f" In {later_share:.0%} of the wrong answers, the first error comes after token "
            f"{trained_tokens}. Answers at the training length have at most that many tokens."
        )
    return text


def _attention(explanation: Explanation) -> Iterator[str]:
    if not explanation.heads:
        yield (
            "The model does not call torch's scaled_dot_product_attention, so its attention "
            "cannot be shown, and no remedy can be tried."
        )
    elif explanation.length != explanation.trained_length:
        head = max(
            explanation.heads, key=lambda head: abs(head.examined.entropy - head.trained.entropy)
        )
        before, after = head.trained, head.examined
        yield (
            f"The entropy of attention changes most in layer {head.layer}, head {head.head}: from "
            f"{before.entropy:.2f} to {after.entropy:.2f} nats. Uniform attention would go from "
            f"{before.uniform_entropy:.2f} to {after.uniform_entropy:.2f}. A change of entropy "
            "alone does not show why the model fails."
        )


def _remedies(explanation: Explanation) -> Iterator[str]:
    remedies, score = explanation.remedies, explanation.score
    if not remedies:
        if explanation.heads:
            yield "No remedy applies to this kind of attention."
        return
    best = picked(explanation)
    if best is None:
        yield (
            "No remedy beat the unchanged model on the samples that were used to pick a remedy, "
            "so no cause is shown."
        )
    else:
        conclusion = {
            HELPS: "So the remedy helps",
            HURTS: "So the remedy hurts, and no cause is shown",
            UNCLEAR: "The change may be due to chance, so no cause is shown",
        }[verdict(best, len(remedies))]
        yield (
            f"The remedy picked is {best.name} ({best.setting}). On the fresh samples, exact match "
            f"goes from {score:.3f} to {best.score:.3f}, and at the training length from "
            f"{explanation.trained_score:.3f} to {best.trained_score:.3f}. {conclusion}."
        )
    for remedy in remedies:
        effect = verdict(remedy, len(remedies))
        if remedy is not best and effect != UNCLEAR:
            name = remedy.name[0].upper() + remedy.name[1:]
            yield (
                f"{name} ({remedy.setting}) {effect}: exact match goes from {score:.3f} to "
                f"{remedy.score:.3f}."
            )
