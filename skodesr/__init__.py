"""Find the equations behind measurements, with scikit-learn estimators."""

from skodesr import datasets
from skodesr.grapheq._estimator import GraphEqRegressor
from skodesr.grapheq._landscape import plot_latent_landscape
from skodesr.mio._estimator import MIORegressor

__all__ = ["GraphEqRegressor", "MIORegressor", "datasets", "plot_latent_landscape"]
__version__ = "0.1.0"
