"""Formulas from tables. The public name is `skodesr.GraphEqRegressor`."""
