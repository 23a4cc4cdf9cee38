import pandas as pd
import pytest

from finished_runs import drawn, made_up_runs, texts_of
from lengen_hpc.studies.addition.report import variance_shares

SPEC = """
study: addition
params: {train_max_digits: 2, test_max_digits: 8}
grid: {position: [coupling, rope], init_seed: [0, 1], data_seed: [0, 1, 2]}
"""


def outcome_of(params):
    """Coupling's reach follows its weights. RoPE's is 2, and one of its runs is not finished."""
    if (params.position, params.init_seed, params.data_seed) == ("rope", 1, 2):
        return None
    reach = 4 + 3 * params.init_seed if params.position == "coupling" else 2
    lengths = params.scored_lengths
    return {"reach": reach, "gen_em": params.data_seed / 10, "in_dist_em": 1.0}, {
        "exact_match_by_length": {str(n): float(n <= reach) for n in lengths},
        "digit_errors_by_length": {str(n): [float(d >= reach) for d in range(n)] for n in lengths},
    }


@pytest.mark.parametrize(
    ("grid", "shares"),
    [
        ([[1, 1], [3, 3]], [1, 0, 0]),
        ([[1, 3], [1, 3]], [0, 1, 0]),
        ([[1, 3], [3, 1]], [0, 0, 1]),
        # Sums of squares: 24, 16 and 0.
        ([[0, 2, 4], [4, 6, 8]], [0.6, 0.4, 0]),
        ([[2, 2], [2, 2]], [None] * 3),
        ([[1, 2, 3]], [None] * 3),
        ([[1, 2], [3, None]], [None] * 3),
    ],
)
def test_variance_is_split_between_weights_and_data_order_where_it_can_be(grid, shares):
    assert list(variance_shares(pd.DataFrame(grid)).values()) == pytest.approx(shares)


def test_the_tables_give_each_configurations_reach_and_its_variance(tmp_path, load):
    loaded = load(SPEC)
    tables = loaded.study.tables(made_up_runs(tmp_path, loaded, outcome_of))
    columns = ["position", "best_reach", "median_reach", "worst_reach", "n_runs"]
    assert tables["summary"][columns].to_numpy().tolist() == [
        ["coupling", 7, 5.5, 4, 6],
        ["rope", 2, 2, 2, 5],
    ]
    assert list(tables["reach"]["ratio"]) == [2] * 3 + [3.5] * 3 + [1] * 5
    shares = tables["variance"].set_index(["position", "metric"]).fillna(-1)
    assert list(shares["share_init"]) == [1, 0, -1, -1]
    assert list(shares["share_data_order"]) == [0, 1, -1, -1]
    assert len(tables["by_length"]) == 11 * 8


def test_the_figures_have_a_line_a_run_and_a_cell_for_each_pair_of_seeds(tmp_path, load):
    loaded = load(SPEC)
    figures = drawn(loaded.study.figures(made_up_runs(tmp_path, loaded, outcome_of)))
    (coupling,) = figures["fig1_accuracy_by_length"].axes
    assert "coupling" in texts_of(figures["fig1_accuracy_by_length"])
    runs = coupling.collections[1].get_segments()
    assert [line[:, 1].sum() for line in runs] == [4, 4, 4, 7, 7, 7]
    assert list(coupling.lines[0].get_ydata()) == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0]
    seeds = [axes.collections[0].get_array().tolist() for axes in figures["fig2_seeds"].axes[:2]]
    assert seeds == [[[4, 4, 4], [7, 7, 7]], [[2, 2, 2], [2, 2, None]]]
    errors = figures["fig3_digit_errors"].axes[0].collections[0].get_array().tolist()
    assert (errors[0][:2], errors[-1]) == ([0, None], [0, 0, 0, 0, 0.5, 0.5, 0.5, 1])
