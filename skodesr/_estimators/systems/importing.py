"""Estimators from the files in which modellers keep their models."""

import os
from collections.abc import Iterable

import pandas as pd

from skodesr._estimators.systems.estimator import MIORegressor
from skodesr._reading.biology.petab import petab_parameters
from skodesr._reading.biology.sbml import sbml_parameters


def read_sbml(path: str | os.PathLike[str]) -> MIORegressor:
    """Read an SBML model as an unfitted estimator.

    The species become states in ``known``, and their initial values become ``starts``, which hold at time 0. The
    reactions and assignment rules become entries of ``define``, under their ids. Every parameter becomes one of the
    ``constants``, with its value as the first guess. The file's units are not read. A file that
    :meth:`MIORegressor.export` wrote gives an estimator that takes the original runs.

    This function needs ``pip install 'skodesr[sbml]'``. Read more in the
    :doc:`user guide </docs/guide/sbml-and-petab>`.

    Parameters
    ----------
    path : str or path-like
        The SBML file.

    Returns
    -------
    model : MIORegressor
        An unfitted estimator. Name the columns of your runs after the species or rules that they measure. All other
        species are hidden states.

    Raises
    ------
    ValueError
        If the model uses something that skodesr cannot express, such as events, algebraic rules, delays or fast
        reactions. The message names that feature.

    See Also
    --------
    read_petab : Read a model together with its measurements.
    """
    return MIORegressor(**sbml_parameters(path))


def read_petab(
    path: str | os.PathLike[str], estimate: Iterable[str] | None = None
) -> tuple[MIORegressor, list[pd.DataFrame]]:
    """Read a PEtab problem as an unfitted estimator and its runs.

    This function reads version 1 of PEtab, and needs ``pip install 'skodesr[sbml]'``. Read more in the
    :doc:`user guide </docs/guide/sbml-and-petab>`.

    Parameters
    ----------
    path : str or path-like
        The YAML file of the problem.
    estimate : list of str, default=None
        The ids of the parameters to fit. By default they are those that the parameter table marks for estimation.
        All other parameters keep their nominal values.

    Returns
    -------
    model : MIORegressor
        An unfitted estimator. After ``model.fit(runs)``, ``constants_`` lists each fitted parameter by its id, on the
        linear scale, and the ``log_likelihood`` in ``candidates_`` is the one that PEtab defines.
    runs : list of pandas.DataFrame
        One run for each condition that was measured, with its label in ``attrs["run"]``.

    Raises
    ------
    ValueError
        If the problem uses something that is not supported, such as Laplace noise, objective priors or several
        models. The message names that feature.

    See Also
    --------
    read_sbml : Read a model without measurements.
    """
    parameters, runs = petab_parameters(path, estimate)
    return MIORegressor(**parameters), runs
