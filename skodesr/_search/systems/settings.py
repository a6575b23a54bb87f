"""The tuned numbers of the search for a system. Costs and prices are in nats.

A count that is said to grow with the effort is multiplied by the estimator's parameter `effort`. Process noises are
those of `Shooting`: the larger one is, the shorter are the stretches that a model must follow.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Systems:
    """The search for plain forms."""

    # --- How much is seen, and how it counts ---

    # The search sees so many points. They tell forms apart, and a fit to them takes a millisecond.
    points: int = 2400
    # It sees so many runs.
    runs: int = 150
    # An attempt moves down these process noises as its model improves.
    ladder: tuple[float, ...] = (30.0, 4.0, 1.0, 0.2)
    # While searching, at least this effective share counts, since the way to a form may lead through long ones.
    least_share: float = 0.15
    # This share counts in the integral form, where the smoother's errors look like signal.
    integral_share: float = 0.5

    # --- Work, which is counted as `Loop.move_work` is ---

    # One attempt may do this much work, times the effort.
    work: float = 1.5e8
    # Screening one hole counts as this much.
    screening_work: float = 3e6
    # A filling that has not changed since its last screening gets this share of one.
    calm_share: float = 0.25
    # A short filling that leaves only noise gets this share.
    short_share: float = 0.15
    # A filling is short below this price. A dearer one may only mimic the right form.
    short: float = 20.0

    # --- Starts and moves ---

    # The first systems are chosen with these extra weights on the price, and so are ever simpler.
    price_weights: tuple[int, ...] = (0, 2, 8, 40)
    # In this round, each elaborate filling is begun afresh.
    restart_round: int = 3
    # A filling is elaborate if it is as dear as so many terms.
    elaborate: int = 6
    # A term whose constants lie so many standard errors from zero is not tried away.
    needed: float = 8.0
    # So many close rivals go on to the next process noise.
    renewed: int = 5
    # So many go on to whole runs.
    finalists: int = 10

    # --- Further attempts ---

    # A model is adequate if its squared errors are within this factor of the smoother's.
    adequate: float = 1.3
    # The smoother's estimate of the noise is believed up to this level.
    noisiest: float = 0.15
    # Above this level of noise, even an adequate model gets further attempts.
    quiet: float = 0.1
    # An attempt on raw data assumes noise of this variance.
    raw_noise: float = 1e-3
    # Runs of up to so many points are sparse.
    sparse: int = 20
    # Sparse runs of up to so many states also get an attempt from random systems.
    sparse_states: int = 3
    # That attempt fits so many. The count grows with the effort.
    random_systems: int = 160

    # --- Chaos ---

    # Under less process noise, a model has lost its runs if it leaves this share of the variance,
    lost_variance: float = 0.3
    # and in addition so many times the share that it left before.
    lost_factor: float = 3.0
    # Such a model is likely right but chaotic if it beats rates of zero by so many nats for each value.
    chaotic_lead: float = 0.7


@dataclass(frozen=True)
class Comparison:
    """The comparison of all systems that were proposed."""

    # --- The survivors ---

    # So many of the searched forms are refitted, and as many of the shelved ones.
    finalists: int = 8
    # A shelved form that trails the leader by more than this is not refitted.
    hopeless: float = 30.0
    # So many standard models are refitted however far they trail.
    standard_shown: int = 2
    # A form that comes within this of the best is also fitted with its own noise.
    close: float = 6.0
    # If the search saw only some runs, so many of the close forms have their effects chosen again on all.
    varied: int = 3

    # --- The effective share ---

    # It is the leader's own share, raised to this power.
    tempering: int = 4
    # It is at least this.
    least_share: float = 0.33
    # It lets at least so many values count.
    least_count: int = 40

    # --- Process noise ---

    # If the leader leaves less than this share of the variance on whole runs, no form may plead process noise.
    follows_closely: float = 0.03
    # A leader that gains more than this by process noise needs it.
    process_noise_gain: float = 3.0
    # From so many values on, process noise can be told from a hidden state or an effect.
    many: int = 150
    # Each form is fitted under these process noises, and on whole runs.
    process_noises: tuple[float, ...] = (10.0, 4.0, 1.0)
    # Any process noise costs this.
    process_noise_price: float = 1.0
    # This share of a form's misfit is that on whole runs, or dense data would pick forms that only predict one step.
    whole_share: float = 0.2
    # Constants come from whole runs if those leave less than this share of the variance.
    follows: float = 0.2


@dataclass(frozen=True)
class Latent:
    """The search for hidden states, for lags, and for effects, which are constants that differ by run."""

    # --- Limits ---

    # The search sees at least so many runs, and as many more as it takes to have so many values. These two grow
    # with the effort.
    least_runs: int = 10
    values: int = 300
    # It sees at most so many runs.
    runs: int = 60
    # A model gains a hidden state only while it has fewer variables than this.
    most_variables: int = 12
    # Unless the user has asked for this search, one step of a fit may take at most this work, times the effort.
    unasked_work: float = 1e5

    # --- Prices ---

    # A hidden state costs this.
    hidden: float = 5.0
    # A power or a function of a hidden state costs this.
    bent: float = 1.5
    # A term in the start of a hidden state costs this.
    start_term: float = 1.5
    # It costs this much more for each variable that it holds.
    start_variable: float = 3.0
    # An effect costs this.
    effect: float = 2.0
    # Each constant that it acts on costs this.
    further_loading: float = 0.4
    # The lag of an input costs this.
    lag: float = 4.0

    # --- When the search goes on ---

    # Up to so many values can show no pattern in the residuals.
    few: int = 40
    # Among so few, a form leaves only noise if it leaves less than this share of the variance.
    close: float = 0.02
    # A pattern below this share of the variance buys no hidden state.
    slight: float = 1e-4
    # A filling above this price may stand in for a second hidden state.
    elaborate: float = 26.0
    # Effects are tried if a score test promises that one gains this.
    effect_gain: float = 4.0

    # --- Seeds, which are the first forms of an attempt ---

    # So many ways for a hidden state to act are tried. The count grows with the effort.
    seeds: int = 48
    # So many first values of the named constants are tried. The count grows with the effort.
    draws: int = 48
    # A seed's first fit has this process noise.
    loosest: float = 30.0
    # That fit takes so many iterations.
    first_iterations: int = 10
    # Its second fit, and the first moves, have this process noise.
    loose: float = 4.0
    # That second fit takes so many iterations.
    iterations: int = 25
    # This process noise comes last before whole runs.
    nearly_whole: float = 0.5
    # So many seeds are improved greedily. The count grows with the effort.
    descents: int = 5
    # Each is improved by at most so many moves.
    depth: int = 8

    # --- Moves ---

    # A round that gains less than this has stalled.
    stalled: float = 3.0
    # In a round, at most so many forms have their neighbours fitted. This and the next grow with the effort.
    expansions: int = 20
    # The round ends after so many of them without a gain.
    patience: int = 4
    # A form that trails the best by more than this has no neighbours fitted.
    margin: float = 10.0
    # So many neighbours with other terms are fitted.
    moves: int = 4
    # So many are fitted in which a term is swapped for one that looks like it.
    lookalikes: int = 3
    # So many are fitted with one more effect.
    new_effects: int = 3
    # A change of terms is fitted unless it is expected to lose more than this.
    promise: float = 3.0
    # A new effect is fitted if it is expected to gain at least this.
    effect_promise: float = 1.0
    # A neighbour is fitted again from a parent that is better by this.
    retry: float = 5.0
    # So many leaders go on to the next process noise.
    renewed: int = 8
    # So many values count at least, however the residuals hang together.
    least_count: int = 60
    # A covariate of a named constant is tried with these exponents.
    exponents: tuple[float, ...] = (-2.0, -1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0, 2.0)

    # --- Lags ---

    # So many standard models, and so many found ones, are tried with a lag.
    lagged: int = 3
    # The first lags are these multiples of the Gauss-Newton step from 0.
    first_lags: tuple[float, ...] = (1.0, 2.5)
