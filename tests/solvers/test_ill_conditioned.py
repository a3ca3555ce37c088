"""A fit of an ill-conditioned problem reaches the optimum or reports non-convergence."""

import pytest
from ill_conditioned import (
    classify_fit,
    draw_structured_problem,
    draw_table_problem,
    draw_wide_problem,
)


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_table_fits_report_their_status_correctly(first_seed):
    verdicts = [
        classify_fit(draw_table_problem, seed) for seed in range(first_seed, first_seed + 20)
    ]
    assert [verdict for verdict in verdicts if verdict.startswith("false")] == []
    assert verdicts.count("optimal") >= 15


def test_chain_and_graph_fits_report_their_status_correctly():
    verdicts = [classify_fit(draw_structured_problem, seed) for seed in range(20)]
    assert [verdict for verdict in verdicts if verdict.startswith("false")] == []
    assert verdicts.count("optimal") >= 15


@pytest.mark.parametrize("seed", range(8))
def test_thousands_of_weights_with_collinear_columns_reach_the_optimum(seed):
    assert classify_fit(draw_wide_problem, seed) == "optimal"


@pytest.mark.parametrize("seed", [138, 716, 1294, 1345])
def test_ill_conditioned_nonsmooth_objective_with_rounding_noise(seed):
    assert classify_fit(draw_table_problem, seed) == "optimal"


@pytest.mark.parametrize("seed", [2436, 2769])
def test_a_constant_column_with_a_bound_and_no_penalty(seed):
    assert classify_fit(draw_table_problem, seed) == "optimal"


@pytest.mark.parametrize("seed", [126, 136, 191])
def test_chain_shift_directions_with_curvature_below_rounding_error(seed):
    assert classify_fit(draw_structured_problem, seed) == "optimal"


@pytest.mark.parametrize("seed", [520, 3771])
def test_near_null_direction_is_detected_with_large_sample_weights(seed):
    assert classify_fit(draw_structured_problem, seed) == "optimal"


def test_near_null_direction_is_detected_without_a_hessian_matrix(monkeypatch):
    monkeypatch.setattr("maxent.solvers.proximal.newton._INITIAL_WORKING_SET_SIZE", 0)
    assert not classify_fit(draw_structured_problem, 3771).startswith("false")


@pytest.mark.parametrize("seed", [50, 203, 1102, 2219])
def test_path_with_probability_near_one_keeps_precision(seed):
    assert classify_fit(draw_structured_problem, seed) == "optimal"
