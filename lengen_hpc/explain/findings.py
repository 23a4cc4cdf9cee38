"""What an `Explanation` shows, in words. A cause is named only if a change of it was tested."""

from collections.abc import Iterator
from statistics import median_low

from scipy import stats

from lengen_hpc.explain.explanation import Explanation, Remedy
from lengen_hpc.formatting import count
from lengen_hpc.sweep.scores import DECIMALS, DEFAULT_THRESHOLD, Reach, reach

SIGNIFICANCE = 0.05
HELPS, HURTS, UNCLEAR = "helps", "hurts", "no clear change"


def explanation_findings(found: Explanation) -> list[str]:
    return [*_lengths(found), _errors(found), *_attention(found), *_remedies(found)]


def reach_of(found: Explanation) -> Reach:
    return reach((n, round(it, DECIMALS) >= DEFAULT_THRESHOLD) for n, it in found.scores.items())


def verdict(remedy: Remedy, tried: int) -> str:
    """Judge by McNemar's exact test on the fresh samples, corrected for the remedies tried."""
    changed = remedy.mended + remedy.broken
    if not changed or stats.binomtest(remedy.mended, changed).pvalue >= SIGNIFICANCE / tried:
        return UNCLEAR
    return HELPS if remedy.mended > remedy.broken else HURTS


def picked(found: Explanation) -> Remedy | None:
    """Return the remedy that did best on the picking samples, if any did better than none."""
    best = max(found.remedies, key=lambda it: it.picking_scores[it.setting], default=None)
    return best if best and best.picking_scores[best.setting] > found.picking_score else None


def _lengths(found: Explanation) -> Iterator[str]:
    fails_at, trained = reach_of(found).fails_at, f"Trained up to length {found.trained_length}"
    passing = f"{DEFAULT_THRESHOLD} exact match"
    if fails_at is None:
        yield f"{trained}, it keeps {passing} at every length scored, up to {max(found.scores)}."
        return
    yield f"{trained}, it first falls below {passing} at {fails_at}: {found.scores[fails_at]:.2f}."
    if found.trained_score < DEFAULT_THRESHOLD:
        yield (
            f"It scores only {found.trained_score:.2f} at its longest training length, so its "
            "errors are not all a matter of length."
        )


def _errors(found: Explanation) -> str:
    errors, samples = found.first_errors, count(found.samples, "fresh sample")
    if not errors:
        return f"At length {found.length}, it gets all of {samples} right."
    first = "departure from the given answer" if found.is_judged else "error"
    text = (
        f"At length {found.length}, it gets {len(errors)} of {samples} wrong. The median first "
        f"{first} is at token {median_low(errors)} of an answer of up to {found.answer_tokens}."
    )
    if found.answer_tokens > found.trained_answer_tokens:
        later = sum(at > found.trained_answer_tokens for at in errors) / len(errors)
        text += (
            f" {later:.0%} of first errors come after token {found.trained_answer_tokens}, where "
            "the answers of its training length end."
        )
    return text


def _attention(found: Explanation) -> Iterator[str]:
    if not found.heads:
        yield (
            "It has no attention that goes through torch's scaled_dot_product_attention, so there "
            "is none to show, and no remedy to try."
        )
    elif found.length != found.trained_length:
        head = max(found.heads, key=lambda it: abs(it.examined.entropy - it.trained.entropy))
        before, after = head.trained, head.examined
        yield (
            f"The entropy of attention changes most in layer {head.layer}, head {head.head}: from "
            f"{before.entropy:.2f} to {after.entropy:.2f} nats, where even attention would go from "
            f"{before.uniform_entropy:.2f} to {after.uniform_entropy:.2f}. "
            "That alone shows no cause."
        )


def _remedies(found: Explanation) -> Iterator[str]:
    if not found.remedies:
        yield from ["No remedy applies to this kind of attention."] * bool(found.heads)
        return
    best = picked(found)
    if best is None:
        yield "No remedy did better than none on the picking samples, so no cause is shown."
    else:
        outcome = {
            HELPS: "So it helps",
            HURTS: "So it hurts, and no cause is shown",
            UNCLEAR: "That may be chance, so no cause is shown",
        }[verdict(best, len(found.remedies))]
        yield (
            f"The remedy picked is {best.name} ({best.setting}). On the fresh samples, exact match "
            f"goes from {found.score:.3f} to {best.score:.3f}, and at the training length from "
            f"{found.trained_score:.3f} to {best.trained_score:.3f}. {outcome}."
        )
    for other in found.remedies:
        if other is not best and (said := verdict(other, len(found.remedies))) != UNCLEAR:
            name = other.name[0].upper() + other.name[1:]
            yield f"{name} ({other.setting}) {said}: {found.score:.3f} to {other.score:.3f}."
