"""Recognise the runs of a fit when they are passed again, in whatever order."""

from collections.abc import Mapping, Sequence

from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.final.study import fingerprint
from skodesr._estimators.systems.preparing import fitted_runs
from skodesr._model.population import FEW_OWNERS


def fingerprint_of(data: Dataset) -> str:
    """Return the fingerprint of the rows that hold a value or a dose, so that blank rows have no say."""
    has_value = data.is_measured.any(axis=1)
    has_dose = data.u[:, data.doses].any(axis=1)
    times = data.t + data.origins[data.run_of_point]
    limits = [limit for limit, _ in map(data.censored, range(data.n_measured))]
    columns = (times, *data.measured.T, *limits, *data.sigma.T, *data.u.T)
    return fingerprint(column[has_value | has_dose] for column in columns)


def run_fingerprints(data: Dataset) -> dict[str, int]:
    """Return the number of each run by its fingerprint, if they are so few that each has constants of its own."""
    if len(data) > FEW_OWNERS:
        return {}
    return {fingerprint_of(data.with_runs([run])): int(data.numbers[run]) for run in range(len(data))}


def in_order_of_fit(
    trajectories: Sequence[Trajectory], layout: Layout, fitted_numbers: Mapping[str, int]
) -> list[Trajectory]:
    """Return the runs in the order that they had in the fit, whose `run_fingerprints` are the `fitted_numbers`.

    If they are other runs than those of the fit, they keep their order.
    """
    data, _ = fitted_runs(trajectories, layout, set(layout.true_states) <= set(layout.starts))
    present_numbers = run_fingerprints(data)
    are_same_runs = present_numbers.keys() == fitted_numbers.keys()
    if not are_same_runs or max(fitted_numbers.values(), default=0) >= len(trajectories):
        return list(trajectories)

    moves = {fitted_numbers[key]: present for key, present in present_numbers.items()}
    # The runs that no fit can use fill the places that are left.
    unusable = (run for number, run in enumerate(trajectories) if number not in moves.values())
    ordered = []
    for number in range(len(trajectories)):
        if number in moves:
            ordered.append(trajectories[moves[number]])
        else:
            ordered.append(next(unusable))
    return ordered
