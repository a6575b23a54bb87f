"""What both searches do with standard models: order their constants, choose a family's parts, and add one term."""

from skodesr._search.standard.extensions import EXTENDED, single_terms, with_hole, with_term
from skodesr._search.standard.families import members
from skodesr._search.standard.mirrors import mirrored_start, refitted_in_order

__all__ = [
    "EXTENDED",
    "members",
    "mirrored_start",
    "refitted_in_order",
    "single_terms",
    "with_hole",
    "with_term",
]
