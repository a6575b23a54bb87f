"""Standard models whose constants can trade places, such as the two rates of a biexponential.

The *mirror image* of a fit has the other values that give the same measurements. The catalogue says which order is
customary.
"""

import numpy as np

from skodesr._fitting.effects import pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import descended, settled
from skodesr._fitting.problem import Problem
from skodesr._fitting.shooting import Shooting
from skodesr._model.catalogue.ordering import in_order, keeps_order

_AS_GOOD = 2.0  # The data cannot tell two optima apart if their misfits are within this many nats.


def mirrored_start(problem: Problem, fit: Fit) -> Fit | None:
    """Return a start with a standard model's constants in their customary order, or None if no image is better."""
    ordered = in_order(fit.model, fit.solution.constants)
    if ordered == fit.solution.constants:
        return None
    return problem.start(fit.model, fit.solution._replace(constants=ordered))


def refitted_in_order(rough: Shooting, problem: Shooting, fit: Fit, settles: bool) -> tuple[Shooting, Fit]:
    """Return a system's problem and fit, or those of its mirror image if that is in order and fits as well.

    An image with other hidden states is fitted anew from the `rough` problem. If `settles` is set, it is then
    fitted on whole runs. It can fit worse, where the runs do not start at rest or only some constants differ by run.
    """
    start = mirrored_start(rough, fit)
    if start is None:
        return problem, fit
    if fit.population.is_flat:
        # All states are measured, so the image follows the same path.
        image_problem = problem
        image = problem.fit(fit._replace(solution=start.solution).unfitted())
    else:
        start = pooled_start(rough, start.model, start.solution)
        image_problem, image = descended(rough, start, np.inf, implicit=True)
        if settles and image.misfit < np.inf:
            image_problem, image = settled(image_problem, image)
    fits_as_well = image.misfit < fit.misfit + _AS_GOOD
    if fits_as_well and keeps_order(image.model, image.solution.constants):
        return image_problem, image
    return problem, fit
