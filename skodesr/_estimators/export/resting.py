"""What an exported program says and does about states that begin at rest.

Python's export finds the rest with SciPy. The other languages have no solver that they can count on, so their `start`
gives NaN for such a state, and their opening comment says how to find it.
"""

import json

from skodesr._estimators.export.subjects import Subject

_PYTHON_START = """# x, with the typical start of each known or hidden state. One that comes to no rest is NaN.
def start(t, x, u=()):
    from scipy.integrate import LSODA

    resting = {resting}
    sizes = numpy.array({sizes})
    x = origin(t, x, u)
    rest = x.copy()
    rest[resting] = numpy.nan
    # These inputs may call for no rest.
    if numpy.isfinite(after_rest(t, rest, u)[resting]).all():
        return after_rest(t, rest, u)

    def rates(_, values):
        x[resting] = values
        return rhs(t, x, u)[resting]

    solver = LSODA(rates, 0.0, x[resting], 1e300, first_step={first_step!r}, rtol=1e-10, atol=1e-13*sizes)
    for _ in range(20000):
        drift = numpy.abs(rates(t, solver.y))*max(solver.t, {duration!r})
        if (drift <= 1e-8*sizes).all():
            rest[resting] = solver.y
            break
        if solver.status != "running" or not numpy.isfinite(drift).all():
            break
        solver.step()
    return after_rest(t, rest, u)"""
_FIRST_STEP = 1e-12  # This is a share of a run's duration.


def python_start(subject: Subject) -> str:
    """Return the source of a `start` that lets the states settle."""
    return _PYTHON_START.format(
        resting=list(subject.rests),
        sizes=[rest.size for rest in subject.rests.values()],
        first_step=_FIRST_STEP * subject.duration,
        duration=subject.duration,
    )


def statement(subject: Subject) -> str:
    names = [subject.x[state].label for state in subject.rests]
    return f"These states begin at rest, under the first inputs: {json.dumps(names)}"


INSTRUCTIONS = (
    "start gives NaN where it needs that rest. To find it, integrate rhs from origin until nothing moves,",
    "with t, u and all other states held. Pass the result to after_rest, which then gives the whole start.",
)
