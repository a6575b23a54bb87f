"""Layers and weight files that the networks share. Importing its modules imports torch."""
