"""Estimators from the files in which modellers keep their models."""

import os
from collections.abc import Iterable

import pandas as pd

from skodesr._estimators.systems.estimator import MIORegressor
from skodesr._reading.biology.petab import petab_parameters
from skodesr._reading.biology.sbml import sbml_parameters


def read_sbml(path: str | os.PathLike[str]) -> MIORegressor:
    """Read an SBML model as an unfitted estimator.

    Its reactions and rules are in `define`, by their ids. Its parameters are `constants`, with their values as first
    guesses, and its initial values are `starts`. Events, algebraic rules and delays are refused.

    Parameters
    ----------
    path : str or path
        The SBML file.

    Returns
    -------
    MIORegressor
        It takes runs whose columns are named after species or rules. All other species are hidden.
    """
    return MIORegressor(**sbml_parameters(path))


def read_petab(
    path: str | os.PathLike[str], estimate: Iterable[str] | None = None
) -> tuple[MIORegressor, list[pd.DataFrame]]:
    """Read a PEtab problem of version 1 as an unfitted estimator and its runs.

    Parameters
    ----------
    path : str or path
        The problem's YAML file.
    estimate : list of str, default=None
        The parameters to fit. By default they are those that the parameter table marks. The others keep their
        nominal values.

    Returns
    -------
    model : MIORegressor
        After `model.fit(runs)`, its `log_likelihood` is PEtab's.
    runs : list of pandas.DataFrame
        One for each condition that was measured, with its label in `attrs["run"]`.
    """
    parameters, runs = petab_parameters(path, estimate)
    return MIORegressor(**parameters), runs
