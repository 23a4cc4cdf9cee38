"""Reading a spec's `metrics`, which says how to find a command's results in its output.

Each metric may have a regular expression, and may take its last, lowest or highest value.
"""

import re
from typing import cast, get_args

from lengen_hpc.errors import suggestion
from lengen_hpc.spec.document import ErrorList, Items, Node, Scalar, Section, entries_of, is_blank
from lengen_hpc.sweep.command import MetricRule, Take


def read_metrics(node: Node, errors: ErrorList) -> dict[str, str | MetricRule | None]:
    """Return the rule for finding each metric, by the metric's name.

    A metric with `take: min` or `take: max` gets a `MetricRule`. Any other metric gets only its
    regular expression, or None if the command writes the metric to a file.
    """
    if isinstance(node, Items) and all(isinstance(item, Scalar) for item in node.items):
        return {item.text: None for item in node.items if isinstance(item, Scalar)}
    metrics: dict[str, str | MetricRule | None] = {}
    for name, child in entries_of(node, "metrics", errors).items():
        if name == "step":
            errors.add(
                child.origin,
                "a metric cannot be called step; to capture the step, put (?P<step>...) in "
                "another metric's pattern",
            )
        metric = _read_metric(child, f"metrics.{name}", errors)
        metrics[name] = metric.pattern if metric.take == "last" else metric
    return metrics


def _read_metric(node: Node, label: str, errors: ErrorList) -> MetricRule:
    texts = {}
    entries = node.entries if isinstance(node, Section) else {"pattern": node}
    for key, child in entries.items():
        if key not in MetricRule.model_fields:
            hint = suggestion(key, MetricRule.model_fields)
            errors.add(child.origin, f"{label}.{key} is not a known key; {hint}")
        elif not isinstance(child, Scalar):
            errors.add(child.origin, f"{label} takes one {key}; put it in 'quotes'")
        elif not is_blank(child):
            texts[key] = child.text
    pattern, take = texts.get("pattern"), texts.get("take", "last").lower()
    if take not in get_args(Take):
        errors.add(node.origin, f'{label}.take is "{take}", and must be last, min or max')
        take = "last"
    if pattern is not None and (fault := _fault_of_pattern(pattern)):
        errors.add(node.origin, f"{label} {fault}")
    return MetricRule(pattern=pattern, take=cast(Take, take))


def _fault_of_pattern(text: str) -> str | None:
    if not text.strip():
        return "has an empty pattern; write null for a metric that is in a file"
    try:
        pattern = re.compile(text)
    except re.error as error:
        return f"is not a regular expression: {error}"
    groups = pattern.groups - 1 if "step" in pattern.groupindex else pattern.groups
    if groups > 1 and "value" not in pattern.groupindex:
        return rf"has {groups} groups; use only one, around the number, as in 'loss (\S+)'"
    return None
