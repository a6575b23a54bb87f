"""Pickles of format 1 name this module."""

from skodesr._estimators.systems.estimator import MIORegressor

__all__ = ["MIORegressor"]
