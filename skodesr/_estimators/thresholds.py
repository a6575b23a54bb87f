"""The numbers by which an answer is polished and judged, once the search is over."""


class Probabilities:
    """From costs to probabilities. benchmarks/calibration.py tests these numbers."""

    # Every cost is divided by this, since neither the noise nor the prior of real data is exactly as it is modelled.
    TEMPERATURE = 1.4
    # If the best form leaves a pattern, this is the chance that the measurements are at fault, and not every form.
    DESPITE_PATTERN = 0.4
    # This takes its place if that form does not follow the data at all.
    DESPITE_LOSS = 0.05
    # A candidate that stands in for the untried forms has its standard errors multiplied by this.
    WIDENING = 2.0


class Verdicts:
    """When an answer is believed."""

    # --- Its residuals ---

    # Where the noise is estimated from the data, a fit needs so many residual degrees of freedom.
    LEAST_SPARE = 3
    # A model follows the data if its R² is at least this.
    FOLLOWS = 0.5
    # Residuals hang together if independent noise would do so more rarely than this.
    CHANCE = 0.02
    # The tests of replicates and of bends have this level. A tenth of it can make a fit poor.
    CLEAR = 0.002
    # From this correlation between neighbours on, a pattern matters.
    CORRELATION = 0.25
    # A negative correlation must stand out by so many standard deviations.
    ALTERNATION = 4.0
    # Residuals are too large for a known sigma if its noise would give them more rarely than this.
    EXCESS = 1e-3
    # Residuals that hang together widen a variance by at most this factor.
    MOST_WIDENING = 50.0

    # --- Its rivals ---

    # A supported form has at least this probability, against all others whether they were tried or not.
    LIKELY = 0.75
    # Among the user's own models alone, nothing is set aside for untried forms, so it needs this much.
    LIKELY_AMONG_GIVEN = 0.9
    # A rival has at least this share of the highest probability.
    RIVAL = 0.1
    # Candidates are compared at so many points near the data.
    PROBES = 200
    # Those points spread over this multiple of the data's range.
    REACH = 1.2
    # Two candidates differ by this quantile of their differences at those points.
    QUANTILE = 0.9
    # A difference is relative to the value plus this share of the median value.
    SMALL = 0.02
    # Rivals agree within the first number of standard deviations of the noise, plus the second share of the range.
    AGREEMENT = (2.0, 0.02)

    # --- Its forecasts ---

    # A drawn run is spoiled if its mean squared error is above this share of a state's variance.
    SPOILED = 0.1
    # Of a supported system's drawn runs, at most this share is.
    MOST_SPOILED = 0.15

    # --- Its constants ---

    # One end of an interval is as good as 0 if it is below this share of the other end.
    NEAR_ZERO = 0.01
    # A baseline is determined if its error moves the model by less than this share of the model's spread.
    LOOSE = 0.25


class Final:
    """The last step of every answer."""

    # A polish ends when less than so many nats are left to gain.
    TOLERANCE = 1e-5
    # It also ends after so many iterations.
    ITERATIONS = 60
    # These two take their place for a candidate that is not likely.
    BRIEF_TOLERANCE = 0.02
    BRIEF_ITERATIONS = 4
    # Such a candidate's integrator has so many times the usual tolerance.
    BRIEF_LEEWAY = 30.0

    # So many likely candidates have their profiles traced.
    TRACED = 2
    # An answer's traces may take so many steps of an integrator, times the effort. So may the search for other optima.
    WORK = 5e6
    # An answer that a search found gets this share of that work.
    FOUND_SHARE = 0.2
    # At most so many optima are reported.
    OPTIMA = 4
    # A given model whose fit is suspect gets so many fresh starts, times the effort.
    FRESH_STARTS = 40
    # They end early once so many agree.
    AGREEING = 5

    # Whole runs are followed if their residuals are at most so many times those of the fit in segments.
    FOLLOWED = 1.1
    # A model that is further off than this factor is not even tried on whole runs, unless it is the best.
    HOPELESS = 2.0
    # A mean that changes by more than so many times its size with a constant has too few digits left, as under chaos.
    AMPLIFIED = 300.0
