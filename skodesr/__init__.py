"""Find the equations behind measurements, with scikit-learn estimators."""

from skodesr import datasets
from skodesr._reading.readers import read_table, read_trajectories
from skodesr._storage import load, save
from skodesr.grapheq._estimator import GraphEqRegressor
from skodesr.grapheq._landscape import plot_latent_landscape
from skodesr.mio._estimator import MIORegressor

__all__ = [
    "GraphEqRegressor",
    "MIORegressor",
    "datasets",
    "load",
    "plot_latent_landscape",
    "read_table",
    "read_trajectories",
    "save",
]
__version__ = "0.1.0"
