"""A model's equations under the units that the user has stated: their check, their conversions and their constants."""
