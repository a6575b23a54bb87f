"""Pickles of format 1 name this module."""

from skodesr._estimators.tables.estimator import GraphEqRegressor

__all__ = ["GraphEqRegressor"]
