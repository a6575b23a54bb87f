"""Stepwise regression, against a separate `numpy.linalg.lstsq` for every subset."""

from itertools import combinations

import numpy as np
import pytest

from skodesr._data.tables import Table, stepwise_columns
from skodesr._search.selection import forward_selection
from skodesr._search.tables.problems import regression_for
from skodesr._stepwise import Design, Subsets

N_COLUMNS = 6


def correlated_problem(seed=0, n_columns=N_COLUMNS):
    """Return columns that share most of their variance and differ widely in size, and a noisy target."""
    rng = np.random.default_rng(seed)
    shapes = rng.normal(size=40) + 0.2 * rng.normal(size=(n_columns, 40))
    target = rng.normal(size=n_columns) @ shapes + 0.1 * rng.normal(size=40)
    sizes = np.geomspace(1e-3, 1e3, n_columns)
    return shapes * sizes[:, None], target


def least_squares(columns, target, subset):
    """Return the coefficients and the error of one subset."""
    matrix = columns[list(subset)].T
    coefficients, *_ = np.linalg.lstsq(matrix, target)
    return coefficients, np.sum((target - matrix @ coefficients) ** 2)


def greedy_order(columns, target, forced, steps):
    chosen = list(forced)
    for _ in range(steps):
        errors = {}
        for column in set(range(len(columns))) - set(chosen):
            _, errors[column] = least_squares(columns, target, [*chosen, column])
        chosen.append(min(errors, key=errors.get))
    return chosen[len(forced) :]


def from_normal_equations(columns, target):
    return Design.of_normal_equations(columns @ columns.T, columns @ target, 1e-13, total=target @ target)


def one_by_one(design, subsets):
    fits = Subsets.empty(design)
    parents = np.zeros(len(subsets), int)
    for added in np.array(subsets).T:
        fits = fits.extended(parents, added)
        parents = np.arange(len(subsets))
    return fits


@pytest.mark.parametrize("size", range(N_COLUMNS + 1))
@pytest.mark.parametrize("fitted", [Subsets.of, one_by_one])
@pytest.mark.parametrize("design_of", [Design.of_columns, from_normal_equations])
def test_every_subset_has_the_error_the_coefficients_and_the_gains_of_lstsq(design_of, fitted, size):
    columns, target = correlated_problem()
    subsets = list(combinations(reversed(range(N_COLUMNS)), size))
    fits = fitted(design_of(columns, target), subsets)
    for k, subset in enumerate(subsets):
        coefficients, error = least_squares(columns, target, subset)
        assert fits.chosen[k].tolist() == list(subset)
        assert fits.errors()[k] == pytest.approx(error, rel=1e-8)
        assert fits.coefficients()[k] == pytest.approx(coefficients, rel=1e-7)
        for column in range(N_COLUMNS):
            _, lower = least_squares(columns, target, {*subset, column})
            assert fits.gains()[k, column] == pytest.approx(error - lower, abs=1e-7)
            expected = np.inf if column in subset else lower
            assert fits.errors_with_each()[k, column] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("design_of", [Design.of_columns, from_normal_equations])
def test_a_dependent_column_and_a_zero_one_gain_nothing(design_of):
    columns, target = correlated_problem()
    columns[4] = 100 * columns[2] - columns[3]
    columns[5] = 0.0
    (gains,) = Subsets.of(design_of(columns, target), [[2, 3]]).gains()
    assert gains[:2].min() > 1e-6
    assert gains[2:] == pytest.approx(0, abs=1e-12)


def test_singular_normal_equations_share_a_coefficient_between_copies_and_give_a_zero_column_none():
    columns, target = correlated_problem()
    (expected,), error = least_squares(columns, target, [0])
    columns[1] = columns[0]
    columns[2] = 0.0
    design = Design.of_normal_equations(columns @ columns.T, columns @ target, 1e-9, total=target @ target)
    fits = Subsets.of(design, [[0, 1, 2]])
    ((first, second, idle),) = fits.coefficients()
    assert [first, second] == pytest.approx([expected / 2] * 2, rel=1e-4)
    assert idle == 0
    assert fits.errors() == pytest.approx([error], rel=1e-6)


def test_extending_changes_neither_the_parent_nor_the_design():
    design = Design.of_columns(*correlated_problem())
    parent = Subsets.empty(design).extended([0], [1])
    before = parent.errors_with_each()
    parent.extended([0, 0], [2, 3])
    np.testing.assert_array_equal(parent.errors_with_each(), before)


@pytest.mark.parametrize("n_columns", [0, 3])
def test_there_may_be_no_column_to_add(n_columns):
    design = Design.of_normal_equations(np.eye(n_columns), np.ones(n_columns), 1e-9)
    nothing = np.zeros(0, int)
    fits = Subsets.of(design, [range(n_columns)]).extended(nothing, nothing)
    assert len(fits.errors()) == len(fits.coefficients()) == len(fits.gains()) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_tables_columns_are_taken_in_the_greedy_order(seed):
    columns, target = correlated_problem(seed, n_columns=12)
    weights = np.random.default_rng(seed).uniform(0.2, 1, len(target))
    roots = np.sqrt(weights)
    with_offset = np.vstack([columns, np.ones(len(target))]) * roots
    expected = greedy_order(with_offset, target * roots, forced=[12, 6], steps=11)
    assert stepwise_columns(Table(columns, target, weights), with_offset[[6]], 20) == expected


def test_a_beam_that_holds_every_subset_finds_the_best_of_each_size():
    columns, target = correlated_problem()
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    problem = regression_for(Table(columns, target, np.ones(len(target))))
    prices = np.full(N_COLUMNS, 1e-6)
    found = forward_selection(problem, columns, prices, np.arange(N_COLUMNS), width=20, depth=4, shown=1)
    for size, subset in zip(range(1, 5), found, strict=True):
        errors = {}
        for other in combinations(range(N_COLUMNS), size):
            _, errors[other] = least_squares(columns, problem.target, other)
        assert tuple(sorted(subset)) == min(errors, key=errors.get)
