"""GraphEqRegressor."""
