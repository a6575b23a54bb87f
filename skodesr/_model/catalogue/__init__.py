"""The standard models: what practitioners fit, as data. No other part of the package names a model.

entries.py      reads the curves and systems of the TOML files
files.py        reads and checks a user's own file of entries
selection.py    says which models the parameter `standard` asks for, and with what weights
placing.py      turns an entry into a `Model` of the user's variables
families.py     reads the families, whose members are sums or products of optional parts
choice.py       keeps those that suit the data and the other settings, and gives each its share of the prior
named.py        finds the model that `known` or a guess names
rate_laws.py    offers curves as fillings of an unknown function
designs.py, scales.py and ordering.py hold the customs of the fields that the models come from.
"""
