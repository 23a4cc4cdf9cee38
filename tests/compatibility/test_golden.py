"""Results stay what they were. After a change that is meant, `golden.py pin` records them again."""

import pytest
from golden import (
    CASES,
    PINNED,
    SPECS,
    STAGED,
    USUAL,
    in_a_new_folder,
    short_case,
    short_plan,
    short_stages,
)
from pinning import TOLERANCE, anything_may_grow, differences, near, near_scores, read_json

GOLDEN = read_json(PINNED)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_task_gives_the_weights_scores_and_log_that_it_gave(case):
    values = USUAL[case.split("/")[0]] | CASES[case]
    agree = near_scores(values.get("curve_samples", values.get("eval_samples", 1000)))
    new = in_a_new_folder(lambda: short_case(case))
    assert list(differences(GOLDEN[case], new, agree, anything_may_grow)) == []


@pytest.mark.slow
def test_stages_give_the_weights_and_scores_that_they_gave():
    agree = near_scores(USUAL["algorithmic"]["eval_samples"])
    new = in_a_new_folder(short_stages)
    assert list(differences(GOLDEN[STAGED], new, agree, anything_may_grow)) == []


@pytest.mark.parametrize("spec", SPECS)
def test_a_shipped_spec_gives_the_tasks_scripts_and_estimates_that_it_gave(spec):
    new = in_a_new_folder(lambda: short_plan(spec))
    assert list(differences(GOLDEN[f"plan/{spec}"], new, near(TOLERANCE), anything_may_grow)) == []
