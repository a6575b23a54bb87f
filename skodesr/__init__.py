"""Find the equations behind measurements, with scikit-learn estimators."""

from skodesr import datasets
from skodesr.mio._estimator import MIORegressor

__all__ = ["MIORegressor", "datasets"]
__version__ = "0.1.0"
