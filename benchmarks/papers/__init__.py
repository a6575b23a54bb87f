"""The experiments of the MIO and Graph-Eq papers, at a laptop's scale. docs/experiments.md has the results."""
