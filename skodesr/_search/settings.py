"""The search's tuned numbers, and why each is what it is. Costs and prices are in nats.

Counts marked "× effort" are scaled by that parameter. The building blocks' own constants are in blocks.py, and
each operator's price is in its table.
"""


class Prices:
    """A price is minus the log of a prior probability: what nature often does is cheap, and what can imitate
    anything is dear.
    """

    TERM = 0.5
    OFFSET = 0.7  # a constant term beside others
    SATURATION = 1.5  # saved by a formula that is just u / (K + u), the commonest curve that levels off
    # Naming one costs the first, plus the second times the log of their number.
    VARIABLE, PER_CHOICE = 0.5, 0.7
    LEAST_OBSERVATIONS = 30  # a constant costs ½ log n, but never less than at this n
    SHARED_TERM = 0.7  # in place of its structure, for a term that another equation holds too
    SHARED_GAP = 0.35  # inner constants that differ by more than this share belong to another process
    SHARED_CONSTANT = 0.8  # the most of a constant's price that agreeing with another saves
    # Of a variable's price: saved on each further term, if all are in proportion to their state.
    OWN_STATE = 1.0
    # Beyond the first, an equation is hardly a law: excess² / the second is added.
    LONG, LENGTHENING = 36.0, 12.0
    NESTING = 2.0  # a function of a function. Laws are full of functions of a ratio, which pay a quarter.
    BRACKET = 1.5  # a sum that is multiplied, or twice that if it is raised to a whole power
    POLE = 1.5  # a denominator that can vanish: a fitted sum of both signs, or a bare state
    ROUGH = 2.0  # in a rate, a fractional power of a bare state: most rates are smooth as a state runs out
    BENT_WAVE = 3.0  # in a rate, a wave of a square or a product, which can imitate any small wiggle
    WAVE_OF_AMOUNT = 4.0  # among three or more states that are never negative, hardly one is an angle
    BENT_SUM = 2.0  # a fitted sum to a fractional or high power, which can imitate many curves
    DEGREE = 0.8  # each degree of a fixed power above the first
    # Times the price of a simple number, where that is an exponent but no whole or half one.
    ODD_EXPONENT = 1.5
    STEEP_POWER, FAST_WAVE = 5.0, 4.0  # beyond these, an exponent or a frequency takes more digits
    # A term that leaves one state and enters another saves the log of this over their relative gap.
    FLOW = 0.3
    STANDING_STILL = 6.0  # for a rate of zero, where a state clearly moves
    FROM_NOTHING = 3.0  # for a rate that drives a state below zero, which never was
    COINCIDENCE = 0.3  # all that a simple number saves among measured constants, where it is likely one more


class Evidence:
    """How the data are weighed. See evidence.py."""

    DIGITS = 1.0  # observations that each constant uses up
    SPARE_ROWS = 2  # that a formula with several constants must leave
    # Per e-fold by which a formula leaves the data's range between rows, and at most.
    WILD_PRICE, WILDEST = 6.0, 40.0
    # Each state's smooth discrepancy costs the first, and the second per e-fold beyond the third share of its variance.
    DISCREPANCY_PRICE, LARGE_DISCREPANCY_PRICE, SMALL_DISCREPANCY = 5.0, 4.0, 0.01
    # Beyond so many times that share it is the signal itself, and each e-fold costs this much more.
    GROSS_DISCREPANCY, GROSS_PRICE = 10.0, 40.0
    PROBES = 400  # points between the rows


class Forms:
    """The best-first search on one regression."""

    MOST_CONSTANTS = 14  # more would take long to fit, and could not be read
    MARGIN = 15.0  # above the best, a form is neither fitted to the end nor edited
    GAIN = 0.5  # an edit that gains less counts as a failure
    SIMPLE_TURN = 2.0  # extra weight on the price in every other turn, so that no elaborate family takes all
    ADDED_BLOCKS, REPLACING_BLOCKS, FACTORS, GROWTHS = 5, 4, 2, 6  # neighbours of each kind that an edit fits
    GRAFTS = 8  # inner nodes that an edit tries to replace; each takes a pass over all blocks
    FEW_VARIABLES = 4  # beyond these, only the commoner blocks and edits are affordable
    NATURAL = (0.6, 1.6)  # a coefficient in this range of the user's unit is tried at exactly that unit
    CANCELLING = 0.15  # coefficients that are opposite to within this share are tried as one


class Holes:
    """One round of screening for one hole."""

    PLAIN_SUMS, BLOCK_SUMS = (24, 8), (10, 5)  # the width and depth of the beams; monomials are cheap to try
    CURVES = 16  # × effort: families whose inner constants are fitted before they are judged
    FITS, PATIENCE = 500, 8  # × effort: fits in a round of edits, and edits without gain that end it
    REMEMBERED = (20, 6)  # the best forms and simpler ones that start the next round
    JUDGED = (5, 4)  # the best (× effort) and simpler ones that get a real fit
    FLEXIBLE_DEGREES = (3, 2, 1)  # of the polynomial that stands in for a function of 1, 2 or more arguments


class Systems:
    """The search for an ODE system."""

    POINTS, RUNS = 2400, 150  # that it sees: enough to tell forms apart, while a fit takes a millisecond
    LADDER = (30.0, 4.0, 1.0, 0.2)  # process noises; a search moves down as its model improves
    # The fraction of the points that counts while searching, since the way to a form may lead through long ones.
    LEAST_FRACTION = 0.15
    FIRST_FRACTION = 0.5  # of the points count in the integral form, where smoothing errors look like signal
    # Extra weights on the price, which give first systems that are ever simpler.
    PRICE_WEIGHTS = 0, 2, 8, 40
    ROUNDS = 4  # and as many again × effort
    # Below the first gain a round has stalled; above the second it stays on its rung.
    STALLED, FAST = 1.0, 10.0
    # A round that gains less also tries so many (× effort) shared processes.
    EXCHANGE_BELOW, EXCHANGES = 3.0, 3
    RESTART_ROUND, ELABORATE = 3, 6  # in this round, an equation as dear as so many terms is begun afresh
    MARGIN = 12.0  # above the best, a fit is abandoned
    ITERATIONS, NEAR_ITERATIONS = 30, 15  # of a fit from the guess, and from another fit
    # × effort: the work of one stage's fits, and of one attempt. It is counted in steps times sensitivities, of
    # which a million take about 50 ms. Screening a hole is worth the third.
    STAGE_WORK, WORK, SCREENING_WORK = 1.2e7, 1.5e8, 3e6
    NEEDED = 8.0  # standard errors from zero, beyond which a term is not tried away
    CALM_SHARE = 0.25  # of the screening, for a filling that has not changed since the last
    # If so many points count as independent around the network's forms, screening gets this share of its work.
    SETTLED, SHORT_SHARE = 0.7, 0.5
    SHORT = 20.0  # but a filling above this price may only mimic the right one, and gets it all
    # Close rivals that go on to a new rung, to the last, and to the user.
    RENEWED, FINALISTS, REPORTED = 5, 10, 8
    # A model whose squared errors are within this factor of the smoother's needs no more attempts.
    ADEQUATE = 1.3
    # But above the first noise level it gets them, and none above the second is believed.
    QUIET, NOISIEST = 0.1, 0.15
    # Runs of up to so many points and states also get an attempt from random systems.
    SPARSE, SCATTERED_STATES = 20, 3
    SCATTERED = 160  # × effort: how many
    RAW_NOISE = 1e-3  # the variance that an attempt on raw data assumes
    LOST = (0.3, 3.0)  # a model has lost its runs if it leaves the first share plus the second times as much
    CHAOTIC_LEAD = 0.7  # per point over standing still: with more, such a model is likely right but chaotic


class Ranking:
    """The last ranking of systems."""

    # Residuals are noise if so many points count, and process noise gains less.
    WHITE, JOSTLED_GAIN = 0.7, 3.0
    # Of the variance: if a model leaves less on whole runs, none may plead process noise.
    FOLLOWS_CLOSELY = 0.03
    # A spectrum misses part of how residuals hang together, so they are also discounted: by this power of the
    # independent share, which an elaborate leader flatters, and at most to this, or to so many points.
    TEMPERING, LEAST_FRACTION, FEWEST = 4, 0.33, 32
    LEAST_COUNT = 40  # points that count under process noise, however they hang together
    ELABORATE = 22.0  # a filling above this price may be a discrepancy in disguise
    # Times a leader's squared error, beyond which the fit of its simplification is abandoned.
    MOST_DISCREPANCY = 30.0
    LINEAR = 6  # up to so many variables, a linear model is tried where there is a discrepancy
    OVERTURNED = 50.0  # the search chased a discrepancy if its leader loses to one that fits so much worse
    SIMPLIFIED = 12  # leaders whose simplifications are fitted
    PROCESS_NOISES, PROCESS_NOISE_PRICE = (10.0, 4.0, 1.0), 1.0  # besides whole runs
    # Of the verdict stays with whole runs, or dense data would pick step-by-step predictors.
    WHOLE_SHARE = 0.2
    FOLLOWS = 0.2  # constants come from whole runs if those leave less than this share of the variance
    ASTRAY_PRICE = 5.0  # for leaving twice that share, which in chaos all do alike
    RUNAWAY_PRICE, HORIZON = 8.0, 30.0  # for leaving the data far behind within so many lengths of a run
    GOOD, PLAINEST = 8.0, 8  # equations of candidates within the first of the best form so many plain systems


class Experiments:
    """The search for hidden states and for constants that differ by run."""

    RUNS = 60  # that it sees
    MOST_VARIABLES = 12  # with one more hidden state
    # Prices: of a hidden state; of an effect, and of each constant that it scales.
    HIDDEN, EFFECT, FURTHER_LOADING = 5.0, 2.0, 0.4
    ONSET, ONSET_VARIABLE = 1.5, 3.0  # a term of a hidden start, and more if it follows a variable
    BENT = 1.5  # a power or a function of a hidden state
    NEGATIVE = 3.0  # a hidden state that turns negative, where no measured one does
    # A drug that arises without a dose, a dose that goes nowhere, a wave of an amount, or growth that slows
    # itself and yet never stops.
    UNFOUNDED, UNFOUNDED_PER_POINT = 12.0, 0.3
    NO_COMPARTMENTS = 8.0  # amounts with anything but first-order flows, which are a scientist's first choice
    STEERED = 3.0  # a run in one piece may have this many times the squared error that it has in segments
    LEAST_EFFECT = 0.005  # a chosen effect with a smaller spread is dropped
    QUIET = 0.1  # above this noise, a model that leaves no pattern may still hide differences between runs
    SLOW_HIDDEN = 1.0  # two rates in a chain can trade places, and by convention the hidden one is the faster
    # Of a covariate on a named constant.
    EXPONENTS = -2.0, -1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0, 2.0
    # Of a seed's first fit, of the first descents, and on the way to whole runs.
    PROCESS_NOISES = 30.0, 4.0, 0.5
    SEEDS = 48  # × effort: ways for a hidden state to act
    DRAWS, LEAST_DRAWS = 48, 12  # × effort: starts for named constants
    FIRST_ITERATIONS, ITERATIONS, NEAR_ITERATIONS = 10, 25, 15
    DESCENTS, DEPTH = 5, 8  # × effort: seeds that are improved greedily, and by how many moves at most
    ROUNDS, PATIENCE, EXPANSIONS = 3, 4, 20  # on whole runs; the last two × effort
    MOVES, LOOKALIKES, NEW_EFFECTS = 4, 3, 3  # neighbours of each kind that are fitted
    PROMISE, EFFECT_PROMISE = 3.0, 1.0  # the most that a move may be expected to lose, and the least to gain
    # Above its parent a fit is abandoned; from a much better parent it is tried again.
    MARGIN, RETRY = 10.0, 5.0
    ELABORATE = 26.0  # a filling above this price may stand in for a hidden state
    RENEWED, REFITTED = 8, 2  # leaders that go on to a new footing, and to more data
    HORIZON = 2.0  # lengths of a run, over which rivals with hidden states are compared
    LEAST_COUNT = 60  # points that count, however they hang together
    WHITE, MANY = 0.9, 300  # with so many points, residuals as independent as this leave nothing to find


class Verdicts:
    """When an answer is believed."""

    LEAST_SPARE = 3  # observations beyond the constants and the starts
    FOLLOWS = 0.5  # the least R² of a model that follows the data
    POOR_FIT = 0.9  # below this R², a pattern earns a warning
    WHITE = 0.6  # residuals leave a pattern if a smaller fraction of them counts as independent
    HINT = 0.85  # below this fraction, the summary names `hidden` and `per_run`
    RIVALRY = 4.0  # a candidate that costs less than this more is about one fiftieth as likely, or likelier
    PROBES, DRAWS = 200, 8  # points near the data, and draws of the constants
    REACH = 1.2  # the spread of those points, as a share of the data's range
    QUANTILE = 0.9  # of the differences over those points
    SMALL = 0.02  # differences are relative to the value, plus this share of the median one
    # Relative differences in rates, and in values, that matter.
    SYSTEM_TOLERANCE, TABLE_TOLERANCE = 0.15, 0.01
    LOOSE = 1.0  # times that tolerance, for what an answer's own constants leave open


class Tables:
    """The search for a formula."""

    COLUMNS = 10  # that it sees; the blocks grow with their fifth power
    ROWS, RANKED_ROWS = 320, 3000  # that it searches on, and ranks on
    SHORT = 24.0  # a form below this price that leaves only noise is hardly beaten by a wider search
    WHITE = 0.7  # residuals are noise if more than this fraction of the rows counts
    LEAST_FRACTION = 0.02  # residuals that hang together widen standard errors by at most its inverse root
    # Rows count as at least the first many. The search is often more generous, since the way to the right form
    # may lead through long ones.
    LEAST_COUNT, GENEROUS_COUNT = 40.0, 80.0
    # × effort: the network's forms that are fitted, and those given inner constants.
    PROPOSALS, ELABORATED = 200, 60
    PLAIN_SUMS, BLOCK_SUMS = (16, 10), (8, 4)  # the width and depth of the beams
    PRICE_FACTORS = (1, 20)  # among so many blocks, the best first one is rarely part of the best sum
    CURVES = (60, 20)  # × effort, for up to two columns and for more
    FIRST_PATIENCE, PATIENCE, EXACT_PATIENCE = 8, 12, 4  # × effort: edits without gain that end a round
    FITS_PER_EDIT, POLISHING_FITS = 100, 250
    FINALISTS, REPORTED = (20, 12), (8, 12)  # the best forms and simpler ones
    RATIOS = 700  # arguments of the factors of a product
    SNAP_REACH = 0.05  # any further, and some simple value would always be in reach by chance
    # A constant snaps only if its relative error, times the number's rarity, is below this.
    SNAP_ERROR = 0.012
    FEW_ROWS = 60  # up to these, exponents are sought on a lattice
    # Up to so many rows, a target that spans this factor is also tried with relative noise, at this price.
    FEWEST_ROWS, WIDE, RELATIVE_PRICE = 12, 15.0, 1.0
    LATTICE_WIDTH, LATTICE_FORMS = 300, 40  # its beam, and the forms that are fitted
    ITERATIONS = 10  # of Bayesian optimisation, where the network works alone
    DECADES = 30.0  # a target whose deciles span this factor may need relative weights from the start
    SPECTRUM_ROWS, WAVES = 20_000, 3  # for a periodogram; and its peaks that are tried, one after another
    LARGER, FRONT = 4, 16  # reported forms that are larger than a law; and approximations
    PATTERNED = 0.8  # below this fraction, no exact law may exist
    GROWING_ROWS, GROWING_FITS = 800, 1800  # for approximations; the second × effort
    # Each node must lower the held-out error by the first share, plus the second over the rows.
    NODE_WORTH, CHANCE_GAIN = 0.004, 2.0
    READABLE, UNREADABLE = 39, 6.0  # each node beyond the first many counts as so many more
    LINE_COLUMNS, LINE_WORK = 200, 10**9  # of a straight line; and at most, times the cells
    # Times the best line's error: what another line may have, and a curve, which was chosen on the same rows.
    LINE_SLACK = 1.02, 0.88
    LOSING = 100.0  # times as much counts any error beyond that
    BLOCKS = 5  # that are held out along each column
    CLEAR_GAIN = 2.0  # standard errors by which an approximation must beat the likeliest law
    SNAP_FAILURES = 3
    POLE_TAIL = 20.0  # only a target with tails this long may have a pole among its points
    ROUNDS = 3  # of linearising again, where a hole is not the whole formula or the noise is not Gaussian


class Clock:
    """Seconds of steps that `max_time` cannot cut short, on a slow core. Without time for one, it is left out."""

    IMPORTING_TORCH = 6.0
    OUTLIERS_PER_VALUE = 3e-5
    REFIT_PER_VALUE = 3e-5  # laying out all runs, and one fit to them
    TABLE_PER_ROW, TABLE_PER_CELL = 2e-5, 1e-6  # sorting a table, and refitting the finalists to it
    FOREST_PER_CELL = 5e-6  # ranking the columns of a wide table
    LINE_PER_CELL = 3e-6  # choosing the columns of straight lines
    GRACE = 0.3  # past the deadline, for scoring
