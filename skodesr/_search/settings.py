"""The search's tuned numbers, and why each is what it is. Costs and prices are in nats.

Counts marked "× effort" are scaled by that parameter. The building blocks' own constants are in blocks.py, and
each operator's price is in its table. A search takes them all as one `Settings`, from its `Budget`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from skodesr._search.tables.settings import Tables


@dataclass(frozen=True)
class Prices:
    """A price is minus the log of a prior probability: what nature often does is cheap, and what can imitate
    anything is dear.
    """

    term: float = 0.5
    offset: float = 0.7  # a constant term beside others
    terms: float = 2.0  # the most that an equation is expected to have
    # Naming one costs the first, plus the second times the log of their number.
    variable: float = 0.5
    per_choice: float = 0.7
    # A constant costs ½ log n, but never less than at this n. A formula's inner constants range over decades, so their
    # prior is wider than that of a rate's coefficients.
    least_observations: int = 30
    least_rows: int = 300
    shared_term: float = 0.7  # in place of its structure, for a term that another equation holds too
    shared_gap: float = 0.35  # inner constants that differ by more than this share belong to another process
    shared_constant: float = 0.8  # the most of a constant's price that agreeing with another saves
    # Of a variable's price: saved on each further term, if all are in proportion to their state.
    own_state: float = 1.0
    # Beyond the first, an equation is hardly a law: excess² / the second is added.
    long: float = 36.0
    lengthening: float = 12.0
    # A function of a function. Laws are full of functions of a ratio, which pay a quarter.
    nesting: float = 2.0
    bracket: float = 1.5  # a sum that is multiplied, or twice that if it is raised to a whole power
    pole: float = 1.5  # a denominator that can vanish: a fitted sum of both signs, or a bare state
    # In a rate, a fractional power of a bare state: most rates are smooth as a state runs out.
    rough: float = 2.0
    bent_wave: float = 3.0  # in a rate, a wave of a square or a product, which can imitate any small wiggle
    wave_of_amount: float = 4.0  # among three or more states that are never negative, hardly one is an angle
    bent_sum: float = 2.0  # a fitted sum to a fractional or high power, which can imitate many curves
    degree: float = 0.8  # each degree of a fixed power above the first
    # Times the price of a simple number, where that is an exponent but no whole or half one.
    odd_exponent: float = 1.5
    # Beyond these, an exponent or a frequency takes more digits.
    steep_power: float = 5.0
    fast_wave: float = 4.0
    # A form that holds in the user's units alone. Either those are natural, at the first price, and each measured
    # constant is an exception, at the second. Or each simple number is a coincidence, at the third.
    natural_units: float = 3.0
    exception: float = 2.0
    coincidence: float = 6.0
    angle: float = 0.5  # of a coincidence: that a variable is an angle in radians
    turns: float = 20.0  # the size up to which a state is that for free
    amended_noise: float = 1.0  # for noise that grows with the value, where the user left that open


@dataclass(frozen=True)
class Standard:
    """The catalogue's part in the prior and in the search. benchmarks/calibration.py measures the first three."""

    grammar: float = 12.0  # the weight of all discovered forms together, where a field's staple has 25
    extension: float = 0.2  # the odds that a standard model has one more term
    # In the posterior, what a standard model trails the best by is divided by this, for a table and for a system.
    # Its further constants have paid as if the data fixed them, and often they are real but too slight to show.
    temperatures: tuple[float, float] = (2.0, 3.0)
    scored: int = 18  # curves under each kind of noise, whose likelihood is worked out after the glance
    # Models that get a real fit after the glance, if they trail by less than the margin.
    finalists: int = 12
    margin: float = 10.0
    probed: int = 3  # leaders that show whether a kind of noise is worth trying on the others
    # A family is linearised so often, and each time so many members are fitted.
    family_rounds: int = 4
    members: int = 2
    # Leaders that are extended, and by how many different terms.
    extended: int = 2
    terms: int = 3
    # × effort: of a given system's first values, the share that each standard one gets, and then each leader.
    screening_effort: float = 0.035
    leader_effort: float = 0.15
    dense: int = 100  # beyond so many values, their slopes suffice to choose the systems that are shot
    slopes: int = 50  # of each state, that are matched
    brief: float = 0.4  # of the usual screening, where a standard system leaves only noise
    # Of the variance: a standard system that leaves more does not describe the data, however well it is known.
    most_left: float = 0.9
    pooled: float = 0.25  # of the values count in the glance, where effects are still to be chosen
    effects: int = 4  # that each system is first given at once
    varied: int = 2  # leading systems whose effects are then chosen one by one


@dataclass(frozen=True)
class Evidence:
    """How the data are weighed. See evidence.py."""

    digits: float = 1.0  # observations that each constant uses up
    spare_rows: int = 2  # that a formula with several constants must leave
    # Per e-fold by which a formula leaves the data's range between rows, and at most.
    wild_price: float = 6.0
    wildest: float = 40.0
    # Each state's smooth discrepancy costs the first, and the second per e-fold beyond the third share of its variance.
    discrepancy_price: float = 5.0
    large_discrepancy_price: float = 4.0
    small_discrepancy: float = 0.01
    # Beyond so many times that share it is the signal itself, and each e-fold costs this much more.
    gross_discrepancy: float = 10.0
    gross_price: float = 40.0
    probes: int = 400  # points between the rows
    # A fitted wave that makes fewer turns than this within the data, or has fewer rows a turn, is wild too.
    least_turns: float = 1.0
    rows_per_turn: float = 4.0


@dataclass(frozen=True)
class Forms:
    """The best-first search on one regression."""

    most_constants: int = 14  # more would take long to fit, and could not be read
    margin: float = 15.0  # above the best, a form is neither fitted to the end nor edited
    gain: float = 0.5  # an edit that gains less counts as a failure
    # Extra weight on the price in every other turn, so that no elaborate family takes all.
    simple_turn: float = 2.0
    # Neighbours of each kind that an edit fits.
    added_blocks: int = 5
    replacing_blocks: int = 4
    factors: int = 2
    growths: int = 6
    grafts: int = 8  # inner nodes that an edit tries to replace; each takes a pass over all blocks
    few_variables: int = 4  # beyond these, only the commoner blocks and edits are affordable
    # A coefficient in this range of the user's unit is tried at exactly that unit.
    natural: tuple[float, float] = (0.6, 1.6)
    cancelling: float = 0.15  # coefficients that are opposite to within this share are tried as one


@dataclass(frozen=True)
class Holes:
    """One round of screening for one hole."""

    # The width and depth of the beams; monomials are cheap to try.
    plain_sums: tuple[int, int] = (24, 8)
    block_sums: tuple[int, int] = (10, 5)
    curves: int = 16  # × effort: families whose inner constants are fitted before they are judged
    # × effort: fits in a round of edits, and edits without gain that end it.
    fits: int = 500
    patience: int = 8
    remembered: tuple[int, int] = (20, 6)  # the best forms and simpler ones that start the next round
    judged: tuple[int, int] = (5, 4)  # the best (× effort) and simpler ones that get a real fit
    # Of the polynomial that stands in for a function of 1, 2 or more arguments.
    flexible_degrees: tuple[int, ...] = (3, 2, 1)


@dataclass(frozen=True)
class Loop:
    """The rounds of moves, and the pool of candidates."""

    rounds: int = 4  # and as many again × effort
    stalled: float = 1.0  # a round that gains less has stalled
    fast: float = 10.0  # one that gains more stays at its process noise
    margin: float = 12.0  # above its parent, a fit is abandoned
    iterations: int = 30  # of a fit from the guess
    near_iterations: int = 15  # and of one from another fit
    # × effort: the work of one move's fits. It is counted in steps times sensitivities, of which a million take 50 ms.
    move_work: float = 1.2e7
    least_effect: float = 0.005  # a chosen effect with a smaller spread is dropped
    listed: int = 12  # of all kinds of model together
    reported: int = 8  # close rivals that go to the user


@dataclass(frozen=True)
class Systems:
    """The search for an ODE system."""

    # That it sees: enough to tell forms apart, while a fit takes a millisecond.
    points: int = 2400
    runs: int = 150
    # Process noises; a search moves down as its model improves.
    ladder: tuple[float, ...] = (30.0, 4.0, 1.0, 0.2)
    # The fraction of the points that counts while searching, since the way to a form may lead through long ones.
    least_fraction: float = 0.15
    # Of the points count in the integral form, where smoothing errors look like signal.
    first_fraction: float = 0.5
    # Extra weights on the price, which give first systems that are ever simpler.
    price_weights: tuple[int, ...] = (0, 2, 8, 40)
    # A round that gains less also tries so many (× effort) shared processes.
    exchange_below: float = 3.0
    exchanges: int = 3
    # In this round, an equation as dear as so many terms is begun afresh.
    restart_round: int = 3
    elaborate: int = 6
    # × effort: the work of one attempt, counted as in `Loop`; and that of screening a hole.
    work: float = 1.5e8
    screening_work: float = 3e6
    needed: float = 8.0  # standard errors from zero, beyond which a term is not tried away
    calm_share: float = 0.25  # of the screening, for a filling that has not changed since the last
    short_share: float = 0.5
    short: float = 20.0  # but a filling above this price may only mimic the right one, and gets it all
    # Close rivals that go on to a new rung, and to the last.
    renewed: int = 5
    finalists: int = 10
    # A model whose squared errors are within this factor of the smoother's needs no more attempts.
    adequate: float = 1.3
    # But above the first noise level it gets them, and none above the second is believed.
    quiet: float = 0.1
    noisiest: float = 0.15
    # Runs of up to so many points and states also get an attempt from random systems.
    sparse: int = 20
    scattered_states: int = 3
    scattered: int = 160  # × effort: how many
    raw_noise: float = 1e-3  # the variance that an attempt on raw data assumes
    # A model has lost its runs if it leaves the first share plus the second times as much.
    lost_variance: float = 0.3
    lost_factor: float = 3.0
    # Per point over standing still: with more, such a model is likely right but chaotic.
    chaotic_lead: float = 0.7


@dataclass(frozen=True)
class Comparison:
    """The comparison of all systems that were proposed."""

    finalists: int = 8  # So many of the searched forms are refitted, and as many of the shelved ones.
    hopeless: float = 30.0  # A shelved form that trails the leader by more is not refitted.
    standard_shown: int = 2  # So many standard models are refitted however far they trail.
    close: float = 6.0  # A form that comes within so many nats of the best is also fitted with its own noise.

    # The effective share is the leader's to this power, but at least that share, and at least so many values.
    tempering: int = 4
    least_share: float = 0.33
    least_count: int = 40

    # If the leader leaves less than this share of the variance on whole runs, no form may plead process noise.
    follows_closely: float = 0.03
    process_noise_gain: float = 3.0  # A leader that gains more nats by process noise needs it.
    many: int = 150  # From so many values on, process noise can be told from a hidden state or an effect.
    process_noises: tuple[float, ...] = (
        10.0,
        4.0,
        1.0,
    )  # Each form is fitted under these, besides whole runs.
    process_noise_price: float = 1.0
    # This share of a form's misfit is that on whole runs, or dense data would pick forms that only predict one step.
    whole_share: float = 0.2
    follows: float = (
        0.2  # Constants come from whole runs if those leave less than this share of the variance.
    )


@dataclass(frozen=True)
class Latent:
    """The search for hidden states and for constants that differ by run."""

    runs: int = 60  # that it sees
    most_variables: int = 12  # with one more hidden state
    unasked_work: float = 1e5  # × effort: the most that one step of a fit may take, unless the user has asked
    # Prices: of a hidden state; of an effect, and of each constant that it scales.
    hidden: float = 5.0
    effect: float = 2.0
    further_loading: float = 0.4
    lag: float = 4.0  # of an input
    lagged: int = 3  # the standard models, and the found ones, that are tried with one
    first_lags: tuple[float, ...] = (1.0, 2.5)  # times the Gauss-Newton step
    # A term of a hidden start, and more if it follows a variable.
    start_term: float = 1.5
    start_variable: float = 3.0
    bent: float = 1.5  # a power or a function of a hidden state
    # Of a covariate on a named constant.
    exponents: tuple[float, ...] = (-2.0, -1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0, 2.0)
    # Of a seed's first fit, of the first descents, and on the way to whole runs.
    loosest: float = 30.0
    loose: float = 4.0
    nearly_whole: float = 0.5
    seeds: int = 48  # × effort: ways for a hidden state to act
    # × effort: starts for named constants.
    draws: int = 48
    first_iterations: int = 10
    iterations: int = 25
    # × effort: seeds that are improved greedily, and by how many moves at most.
    descents: int = 5
    depth: int = 8
    stalled: float = 3.0  # a round that gains less has stalled
    # × effort: on whole runs, expansions without gain that end a round, and all of them.
    patience: int = 4
    expansions: int = 20
    # Neighbours of each kind that are fitted.
    moves: int = 4
    lookalikes: int = 3
    new_effects: int = 3
    # The most that a move may be expected to lose, and the least to gain.
    promise: float = 3.0
    effect_promise: float = 1.0
    # Above its parent a fit is abandoned; from a much better parent it is tried again.
    margin: float = 10.0
    retry: float = 5.0
    elaborate: float = 26.0  # a filling above this price may stand in for a hidden state
    # Leaders that go on to a new footing, and to more data.
    renewed: int = 8
    least_count: int = 60  # points that count, however they hang together
    # A model leaves only noise if this share of its residuals counts. Up to so many values show no pattern, so there
    # it must also leave less than that of the variance.
    few: int = 40
    close: float = 0.02
    slight: float = 1e-4  # of the variance: a pattern that is smaller buys no discovered hidden state
    effect_gain: float = 4.0  # that the score test must promise, for constants by run to be tried


class Verdicts:
    """When an answer is believed."""

    LEAST_SPARE = (
        3  # observations beyond the constants and the starts, where the noise is estimated from them
    )
    FOLLOWS = 0.5  # the least R² of a model that follows the data
    CHANCE = 0.02  # residuals hang together if independent noise would do so more rarely than this
    CLEAR = 0.002  # that chance for the tests of replicates and bends; a tenth of it can make a fit poor
    CORRELATION = 0.25  # between neighbours, from which on that is a pattern that matters
    ALTERNATION = 4.0  # standard deviations by which a negative correlation must stand out
    EXCESS = (
        1e-3  # residuals are too large for a known sigma if its noise would give them more rarely than this
    )
    MOST_WIDENING = 50.0  # the factor on a variance, for residuals that hang together
    LIKELY = 0.9  # the least probability of a form that is supported
    RIVAL = 0.1  # of the highest probability: the least of a rival
    # Bands take the odds of discovered rivals to this power, so that they stand in for forms that nobody tried.
    FLATTENING = 0.4
    PROBES = 200  # points near the data, at which candidates are compared
    REACH = 1.2  # the spread of those points, as a share of the data's range
    QUANTILE = 0.9  # of the differences over those points
    SMALL = 0.02  # differences are relative to the value, plus this share of the median one
    NEAR_ZERO = 0.01  # of one end of an interval, within which the other end is as good as 0
    LOOSE = 0.25  # of a model's spread: what the error of a baseline may move it by
    # Rivals agree within so many standard deviations of the noise, plus that share of the data's range.
    AGREEMENT = (2.0, 0.02)


class Final:
    """The last step of every answer."""

    # A polish ends when less than so many nats are left to gain, or after so many iterations.
    TOLERANCE, ITERATIONS = 1e-5, 60
    BRIEF_TOLERANCE, BRIEF_ITERATIONS = 0.02, 4  # for a candidate that is not likely
    BRIEF_LEEWAY = 30.0  # the factor on its integrator's tolerance
    TRACED = 2  # likely candidates whose profiles are traced
    WORK = 5e6  # × effort: steps of an integrator for an answer's traces, and as many for other optima
    FOUND_SHARE = 0.2  # of that work, for an answer of a search
    OPTIMA = 4  # that are reported
    # A given model whose fit is suspect gets so many fresh starts (× effort), until the second number agree.
    FRESH_STARTS, AGREEING = 40, 5
    # Whole runs are followed if their residuals are at most so many times those of the fit in segments. A model that
    # is further off than the second factor is not even tried, unless it is the best.
    FOLLOWED, HOPELESS = 1.1, 2.0
    # A mean that changes by more than so many times its size with a constant has too few digits left, as under chaos.
    AMPLIFIED = 300.0


def _ignore(_: str) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    prices: Prices = Prices()
    standard: Standard = Standard()
    evidence: Evidence = Evidence()
    forms: Forms = Forms()
    holes: Holes = Holes()
    loop: Loop = Loop()
    systems: Systems = Systems()
    comparison: Comparison = Comparison()
    latent: Latent = Latent()
    tables: Tables = field(default_factory=Tables)
    without: frozenset[str] = frozenset()  # the names of the rules that are switched off
    # It is called with the name of each rule that changes the leader of a search.
    on_decisive: Callable[[str], None] = _ignore


class Clock:
    """Seconds of steps that `max_time` cannot cut short, on a slow core. Without time for one, it is left out."""

    IMPORTING_TORCH = 6.0
    OUTLIERS_PER_VALUE = 3e-5
    REFIT_PER_VALUE = 3e-5  # laying out all runs, and one fit to them
    TABLE_PER_ROW, TABLE_PER_CELL = 2e-5, 1e-6  # sorting a table, and refitting the finalists to it
    FOREST_PER_CELL = 5e-6  # ranking the columns of a wide table
    LINE_PER_CELL = 3e-6  # choosing the columns of straight lines
    GRACE = 0.3  # past the deadline, for scoring
