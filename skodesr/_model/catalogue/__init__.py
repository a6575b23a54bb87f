"""The standard models: what practitioners fit, as data. No other part of the package names a model.

entries.py      reads the curves and systems of the TOML files
placing.py      turns an entry into a `Model` of the user's variables
families.py     reads the families, whose members are sums or products of optional parts
choice.py       picks the models that take part in a search
named.py        finds the model that `known` or a guess names
rate_laws.py    offers curves as fillings of an unknown function
designs.py, scales.py and ordering.py hold the customs of the fields that the models come from.
"""
