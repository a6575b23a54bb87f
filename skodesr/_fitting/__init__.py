"""Constants for a given form."""
