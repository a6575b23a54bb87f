"""The one test by which a search asks whether residuals are white noise.

Errors with the correlation ρ between neighbours are worth as much as a share (1 - ρ) / (1 + ρ) of independent ones
(Bartlett 1935, J. R. Stat. Soc. 98). Residuals are white if that *effective share* is high. Neighbours are the next
values of a run, or the nearest rows of a table.

It takes microseconds, and only steers a search. The verdict on an answer comes from `_inference/patterns.py`, which
allows for what the fit itself does to the residuals.
"""

import math

_CHANCE = 1.5  # So many standard errors of a correlation are put down to chance.
_LEAST_WHITE_SHARE = 0.8


def effective_share(correlation: float, count: float) -> float:
    """Of `count` residuals that show that `correlation` between neighbours."""
    beyond_chance = max(correlation - _CHANCE / math.sqrt(count), 0.0)
    return (1 - beyond_chance) / (1 + beyond_chance)


def is_white(share: float) -> bool:
    return share > _LEAST_WHITE_SHARE
