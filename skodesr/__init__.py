"""Find the equations behind measurements, with scikit-learn estimators."""

from skodesr import datasets
from skodesr._estimators.storage import load, save
from skodesr._estimators.systems.estimator import MIORegressor
from skodesr._estimators.systems.importing import read_petab, read_sbml
from skodesr._estimators.tables.estimator import GraphEqRegressor
from skodesr._estimators.tables.landscape import plot_latent_landscape
from skodesr._model.catalogue.selection import standard_models
from skodesr._reading.readers import read_table, read_trajectories

__all__ = [
    "GraphEqRegressor",
    "MIORegressor",
    "datasets",
    "load",
    "plot_latent_landscape",
    "read_petab",
    "read_sbml",
    "read_table",
    "read_trajectories",
    "save",
    "standard_models",
]
__version__ = "0.2.0"
