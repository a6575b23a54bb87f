"""Readers of SBML models and PEtab problems. They give plain parameters and runs, and need the `sbml` extra."""
