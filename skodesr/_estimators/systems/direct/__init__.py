"""Fits by single shooting on the exact likelihood, for the models that multiple shooting does not suit."""
