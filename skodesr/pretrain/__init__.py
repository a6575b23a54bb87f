"""Pretraining, run as `python -m skodesr.pretrain`."""
