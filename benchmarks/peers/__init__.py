"""Other tools as scikit-learn estimators. Each imports its package only when it fits."""
