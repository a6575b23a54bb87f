"""The tuned numbers that both searches share. Those of one search stand in systems/settings.py or tables/settings.py.

Costs and prices are in nats. A count that is said to grow with the effort is multiplied by the estimator's parameter
`effort`. The building blocks' own constants are in blocks.py, and each operator's price is in its table. A search
takes all the rest as one `Settings`, from its `Budget`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from skodesr._search.systems.settings import Comparison, Latent, Systems
from skodesr._search.tables.settings import Tables


@dataclass(frozen=True)
class Prices:
    """A price is minus the log of a prior probability. What nature often does is cheap, and a mimic is dear."""

    # --- Terms and variables ---

    # Each term of a sum costs this, beyond what it is made of.
    term: float = 0.5
    # A constant term beside other terms costs this.
    offset: float = 0.7
    # An equation is expected to have at most so many terms.
    terms: float = 2.0
    # Naming a variable costs this.
    variable: float = 0.5
    # It also costs this times the logarithm of the number of variables.
    per_choice: float = 0.7
    # An equation whose price exceeds this is hardly a law.
    long: float = 36.0
    # It then also pays the square of the excess, divided by this.
    lengthening: float = 12.0

    # --- Constants ---

    # Among n values a constant costs ½ log n. In a rate, n counts as at least this.
    least_observations: int = 30
    # A formula's inner constants range over decades, so their prior is wider. There, n counts as at least this.
    least_rows: int = 300

    # --- What the equations of a system share ---

    # A term that another equation holds too costs this, in place of the price of its structure.
    shared_term: float = 0.7
    # Two terms are different processes if their inner constants differ by more than this share.
    shared_gap: float = 0.35
    # A constant that agrees with its twin in another equation saves at most this share of its price.
    shared_constant: float = 0.8
    # If all terms of a rate are in proportion to its state, each further one saves this share of a variable's price.
    own_state: float = 1.0

    # --- Structures that can imitate much ---

    # A function of a function costs this. Laws are full of functions of a ratio, so those pay a quarter.
    nesting: float = 2.0
    # A sum that is multiplied costs this, and one that is raised to a whole power twice as much.
    bracket: float = 1.5
    # A denominator that can vanish costs this. That is a fitted sum of both signs, or a bare state.
    pole: float = 1.5
    # A fractional power of a bare state costs this, since most rates are smooth as a state runs out.
    rough: float = 2.0
    # In a rate, a wave of a square or of a product costs this, since it can imitate any small wiggle.
    bent_wave: float = 3.0
    # Among three or more states that are never negative, hardly one is an angle. So a wave of one costs this.
    wave_of_amount: float = 4.0
    # A fitted sum to a fractional or high power costs this.
    bent_sum: float = 2.0
    # Each degree of a fixed power above the first costs this.
    degree: float = 0.8
    # A fixed exponent that is neither whole nor half costs so many times the price of that simple number.
    odd_exponent: float = 1.5
    # A fitted exponent beyond this size takes more digits to state.
    steep_power: float = 5.0
    # So does a fitted frequency beyond this size.
    fast_wave: float = 4.0

    # --- Forms that hold only in the user's units ---

    # One explanation is that those units are natural ones. It costs this.
    natural_units: float = 3.0
    # Each measured constant is then an exception, which costs this.
    exception: float = 2.0
    # The other explanation is chance. Each simple number is then a coincidence, which costs this.
    coincidence: float = 6.0
    # That a variable is an angle in radians counts as this share of a coincidence.
    angle: float = 0.5
    # A state of up to this size is taken for such an angle at no cost.
    turns: float = 20.0

    # A shift of a column whose zero may be arbitrary costs this, beyond its constant.
    shift: float = 0.3

    # --- Units that the user has stated ---

    # Each independent dimension among a form's constants costs this. It stands for a quantity that nobody listed.
    hidden_quantity: float = 1.5
    # What the units dictate of a complete form costs only this share of its price, which favours short spellings.
    dictated: float = 0.15

    # --- Starts ---

    # A run that was recorded to begin at exactly 0 has an unseen seed at most one time in twenty, which costs this.
    denied_seed: float = 3.0

    # --- Noise ---

    # Where the user left the noise open, noise that grows with the value costs this.
    amended_noise: float = 1.0


@dataclass(frozen=True)
class Standard:
    """The part of the catalogue's standard models in the prior and in the search."""

    # --- The prior, which benchmarks/calibration.py measures ---

    # All discovered forms together have this probability, however many standard models compete.
    new_laws: float = 0.02
    # These are the odds that a standard model has one more term.
    extension: float = 0.2

    # --- Both searches ---

    # At most so many models get a real fit after their screening.
    finalists: int = 12
    # They may trail the best screened model by this much.
    margin: float = 10.0
    # So many leaders of a screening are fitted with more care.
    probed: int = 3
    # A family of models is linearised so often.
    family_rounds: int = 4
    # Each time, so many of its members are fitted.
    members: int = 2
    # So many different terms are tried as the one that a leader gains.
    terms: int = 3

    # --- Tables ---

    # Under each kind of noise, so many screened curves have their likelihood worked out.
    scored: int = 18
    # So many leaders are tried with one more term.
    extended: int = 2

    # --- Systems ---

    # Each standard system gets this share of the first values that a given one would get.
    screening_effort: float = 0.035
    # Each leader among them then gets this share.
    leader_effort: float = 0.15
    # Beyond so many values, the slopes of the smoothed runs suffice to choose the systems that are integrated.
    dense: int = 100
    # So many slopes of each state are matched.
    slopes: int = 50
    # Where a standard system leaves only noise, the search does this share of its usual screening.
    brief: float = 0.15
    # A standard system that leaves more than this share of the variance does not describe the data.
    most_left: float = 0.9
    # While effects are still to be chosen, this effective share of the values counts in the screening.
    pooled: float = 0.25
    # Each system is first given up to so many effects at once.
    effects: int = 4
    # So many leaders then have their effects chosen one by one.
    varied: int = 2

    @property
    def odds(self) -> float:
        """The odds of all standard models, without a further term, against all discovered forms."""
        return (1 - self.new_laws) / (1 + self.extension) / self.new_laws


@dataclass(frozen=True)
class Untried:
    """The odds of the forms that nobody tried. untried.py has the formulas, and benchmarks/calibration.py the test."""

    # These are the prior odds that an equation has one more term.
    one_more_term: float = 0.3
    # That term's usual size is this share of the equation's.
    term_size: float = 0.2
    # No Bayes factor counts as more than this, since the noise is not exactly as it is modelled either.
    largest_factor: float = 10.0
    # The odds that a term has another shape are so many times the relative error of its constant.
    other_shape: float = 1.5
    # Their logarithm grows by this for each nat of a discovered equation's price.
    growth: float = 0.17
    # The sum of both odds is multiplied by the first number for a table, and by the second for a system.
    of_tables: float = 1.6
    of_systems: float = 0.55
    # These odds hold if the search was cut short, or if the relatives cannot be linearised.
    unmeasured: float = 1.0


@dataclass(frozen=True)
class Evidence:
    """How the data are weighed. evidence.py and cost.py have the formulas."""

    # --- Tables ---

    # A formula with several constants must leave so many residual degrees of freedom.
    spare_rows: int = 2
    # A formula is evaluated at so many points between the rows.
    probes: int = 400
    # It pays this for each factor of e by which it leaves the data's range there.
    wild_price: float = 6.0
    # In all, it pays at most this.
    wildest: float = 40.0
    # A fitted wave pays too if it makes fewer than so many turns within the data.
    least_turns: float = 1.0
    # So does any wave that has fewer than so many rows, or levels of a column, for each turn.
    rows_per_turn: float = 4.0

    # --- Systems ---

    # A smooth discrepancy between the model and one state costs this.
    discrepancy_price: float = 5.0
    # It is small if it is below this share of the state's variance.
    small_discrepancy: float = 0.01
    # Each factor of e beyond a small one costs this.
    large_discrepancy_price: float = 4.0
    # Beyond so many times a small one, it is the signal itself.
    gross_discrepancy: float = 10.0
    # Each factor of e beyond that costs this much more.
    gross_price: float = 40.0


@dataclass(frozen=True)
class Forms:
    """The best-first search among the forms of one regression."""

    # A form has at most so many constants. More would take long to fit, and could not be read.
    most_constants: int = 14
    # A form that trails the best by more than this is neither fitted to the end nor edited.
    margin: float = 15.0
    # An edit that gains less than this counts as a failure.
    gain: float = 0.5
    # In every other turn the price has this extra weight, so that no elaborate family takes all turns.
    simple_turn: float = 2.0

    # An edit fits so many neighbours that gain a building block.
    added_blocks: int = 5
    # It fits so many in which a block replaces a term.
    replacing_blocks: int = 4
    # It fits so many that gain a factor.
    factors: int = 2
    # It fits so many in which a node grows.
    growths: int = 6
    # It tries to replace so many inner nodes, each of which takes a pass over all blocks.
    grafts: int = 8

    # Beyond so many variables, only the commoner blocks and edits are affordable.
    few_variables: int = 4
    # A coefficient between these multiples of the user's unit is tried at exactly that unit.
    natural: tuple[float, float] = (0.6, 1.6)
    # Two coefficients that are opposite to within this share are tried as one.
    cancelling: float = 0.15


@dataclass(frozen=True)
class Holes:
    """One round of screening for one hole of a system."""

    # These are the width and the depth of the beam search for sums of monomials, which are cheap to try.
    plain_sums: tuple[int, int] = (24, 8)
    # These are the same for sums of any building blocks.
    block_sums: tuple[int, int] = (10, 5)
    # So many families of curves have their inner constants fitted. The count grows with the effort.
    curves: int = 16
    # Even a brief search fits so many, since a short polynomial may only mimic a curve.
    least_curves: int = 4
    # A round of edits may make so many fits. The count grows with the effort.
    fits: int = 500
    # It ends after so many edits without a gain. The count grows with the effort.
    patience: int = 8
    # So many of the best forms, and so many simpler ones, start the next round.
    remembered: tuple[int, int] = (20, 6)
    # So many of the best forms, and so many simpler ones, get a real fit. The first count grows with the effort.
    judged: tuple[int, int] = (5, 4)
    # A polynomial of this degree first stands in for an unknown function of one, two, or more arguments.
    flexible_degrees: tuple[int, ...] = (3, 2, 1)


@dataclass(frozen=True)
class Loop:
    """The rounds of moves, and the pool of candidates."""

    # An attempt has so many rounds, and as many again times the effort.
    rounds: int = 4
    # A round that gains less than this has stalled.
    stalled: float = 1.0
    # After a round that gains more than this, the process noise stays as it is.
    fast: float = 10.0
    # The fit of an edit is abandoned if it would trail its parent by more than this.
    margin: float = 12.0
    # A fit from first values may take so many iterations.
    iterations: int = 30
    # A fit that begins at another fit may take so many.
    near_iterations: int = 15
    # The fits of one move may do this much work, times the effort. Work is counted in steps times sensitivities,
    # of which a million take 50 ms.
    move_work: float = 1.2e7
    # An effect that the search chose is dropped if its spread falls below this.
    least_effect: float = 0.005
    # So many of the best candidates of any kind are listed.
    listed: int = 12
    # So many close rivals among the searched forms go to the user.
    reported: int = 8


def _ignore(_: str) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    prices: Prices = field(default_factory=Prices)
    standard: Standard = field(default_factory=Standard)
    untried: Untried = field(default_factory=Untried)
    evidence: Evidence = field(default_factory=Evidence)
    forms: Forms = field(default_factory=Forms)
    holes: Holes = field(default_factory=Holes)
    loop: Loop = field(default_factory=Loop)
    systems: Systems = field(default_factory=Systems)
    comparison: Comparison = field(default_factory=Comparison)
    latent: Latent = field(default_factory=Latent)
    tables: Tables = field(default_factory=Tables)
    # These are the names of the rows and refusals that are switched off.
    without: frozenset[str] = frozenset()
    # It is called with the name of each row or refusal that changes the leader of a search.
    on_decisive: Callable[[str], None] = _ignore
