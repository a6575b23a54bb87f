"""The standard models: what practitioners fit, as data. No other part of the package names a model."""
