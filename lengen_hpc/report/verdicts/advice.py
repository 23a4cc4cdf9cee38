"""What to tell the user when a comparison of methods cannot give any verdict yet."""

from lengen_hpc.formatting import command_line, listed
from lengen_hpc.report.advice import Advice, add_enough_seeds
from lengen_hpc.report.seeds import starts_from_file
from lengen_hpc.report.verdicts.pairs import Obstacle
from lengen_hpc.report.verdicts.ranking import MethodRanking
from lengen_hpc.sweep.comparability import LENGTHS, VERSION


def advice_on(verdict: MethodRanking) -> Advice | None:
    """Return what to do if no pair of methods can get a verdict, or None if some pair can."""
    if not verdict.tests and (obstacle := verdict.pairs[0].obstacle):
        return _advice_on_obstacle(verdict, obstacle)
    if needed := verdict.seeds_needed:
        return _advice_on_seeds(verdict, needed)
    return None


def _advice_on_seeds(verdict: MethodRanking, needed: int) -> Advice:
    ignoring_seed = [
        method.label
        for method, copies in verdict.copies.items()
        if copies and len(copies) == len(verdict.seeds[method]) - 1
    ]
    if ignoring_seed:
        return Advice(
            f"Make the code of {listed(ignoring_seed)} use its seed, since all seeds give the same "
            f"numbers. A verdict takes {needed} seeds that differ."
        )
    runs = verdict.runs
    if any(starts_from_file(run.sweep, run.chain[-1].params) for run in runs.rows):
        return Advice(
            f"Start each method from {needed} checkpoints or more, which were trained with "
            "different seeds. All the runs from one checkpoint count as one seed."
        )
    wanted = needed + max(map(verdict.wasted_seeds, verdict.methods))
    text = f"Run {wanted} seeds, which is enough for a verdict if one method clearly wins."
    if any(run.task.parent for run in runs.rows):
        text += " Only the seeds of stage 0 count."
    steps = [step for sweep in runs.sweeps if (step := add_enough_seeds(text, sweep, wanted))]
    if len(steps) < len(runs.sweeps):
        return Advice(f"{text} First give the study a parameter called seed.")
    commands = "\n".join(step.command for step in steps if step.command)
    edits = "\n".join(step.edit for step in steps if step.edit)
    return Advice(text, commands or None, edits or None)


def _advice_on_obstacle(verdict: MethodRanking, obstacle: Obstacle) -> Advice:
    runs = verdict.runs
    if obstacle.kind == "unequal candidates":
        return Advice(
            "Try the same number of candidate settings for each method, or choose the best "
            "settings by another metric than the compared one."
        )
    if obstacle.kind == "no value":
        if failed := [run.sweep.name for run in runs.rows if run.mishap == "failed"]:
            command = command_line("status", failed[0])
            return Advice("See why runs have failed, and resume them.", command)
        return Advice(f"Make every method report a value of {verdict.goal.metric}.")
    if VERSION in obstacle.aspects:
        return Advice(
            "If the change of code does not affect the results, declare that with `submit --keep`; "
            "otherwise `redo` the runs of the earlier version.",
            command_line("submit", runs.sweep.name, ["--keep"]),
        )
    problems = {name for run in verdict.summary.measurements for name, _ in run.problem}
    if named := [name for name in obstacle.aspects if name in problems]:
        return Advice(f"To compare different problems on purpose, add {listed(named)} to --by.")
    text = "Submit the methods with the same test settings."
    if LENGTHS in obstacle.aspects and runs.axis.metric in runs.length_metrics:
        text += f" Or compare at one length: --value {runs.axis.metric} --where {runs.length}=N."
    return Advice(text)
