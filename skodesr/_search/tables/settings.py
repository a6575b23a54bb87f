"""The tuned numbers of the search for a table's model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tables:
    """The search for a formula."""

    columns: int = 10  # that it sees; the blocks grow with their fifth power
    # That it searches on, and ranks on.
    rows: int = 320
    ranked_rows: int = 3000
    short: float = 24.0  # a form below this price that leaves only noise is hardly beaten by a wider search
    white: float = 0.7  # residuals are noise if more than this fraction of the rows counts
    # Rows count as at least the first many. The search is often more generous, since the way to the right form
    # may lead through long ones.
    least_count: float = 40.0
    generous_count: float = 80.0
    # × effort: the network's forms that are fitted, and those given inner constants.
    proposals: int = 200
    elaborated: int = 60
    # The width and depth of the beams.
    plain_sums: tuple[int, int] = (16, 10)
    block_sums: tuple[int, int] = (8, 4)
    # Among so many blocks, the best first one is rarely part of the best sum.
    price_factors: tuple[int, int] = (1, 20)
    curves: tuple[int, int] = (60, 20)  # × effort, for up to two columns and for more
    # × effort: edits without gain that end a round.
    brief_patience: int = 2
    first_patience: int = 8
    patience: int = 12
    exact_patience: int = 4
    fits_per_edit: int = 100
    polishing_fits: int = 250
    # The best forms and simpler ones.
    finalists: tuple[int, int] = (20, 12)
    reported: tuple[int, int] = (8, 12)
    ratios: int = 700  # arguments of the factors of a product
    snap_reach: float = 0.05  # any further, and some simple value would always be in reach by chance
    # A constant snaps only if its relative error, times the number's rarity, is below this.
    snap_error: float = 0.012
    few_rows: int = 60  # up to these, exponents are sought on a lattice
    fewest_rows: int = 12  # up to these, the search leaves the kind of noise to the last ranking
    # Its beam, and the forms that are fitted.
    lattice_width: int = 300
    lattice_forms: int = 40
    iterations: int = 10  # of Bayesian optimisation, where the network works alone
    decades: float = 30.0  # a target whose deciles span this factor may need relative weights from the start
    # For a periodogram; and its peaks that are tried, one after another.
    spectrum_rows: int = 20_000
    waves: int = 3
    # Reported forms that are larger than a law; and approximations.
    larger: int = 4
    front: int = 16
    patterned: float = 0.8  # below this fraction, no exact law may exist
    # For approximations; the second × effort.
    growing_rows: int = 800
    growing_fits: int = 1800
    # Each node must lower the held-out error by the first share, plus the second over the rows.
    node_worth: float = 0.004
    chance_gain: float = 2.0
    # Each node beyond the first many counts as so many more.
    readable: int = 39
    unreadable: float = 6.0
    # Of a straight line; and at most, times the cells.
    line_columns: int = 200
    line_work: int = 10**9
    # Times the best line's error: what another line may have, and a curve, which was chosen on the same rows.
    line_slack: tuple[float, float] = (1.02, 0.88)
    losing: float = 100.0  # times as much counts any error beyond that
    blocks: int = 5  # that are held out along each column
    clear_gain: float = 2.0  # standard errors by which an approximation must beat the likeliest law
    snap_failures: int = 3
    effect: float = 0.7  # the price of a constant that differs by group, as a third of them are taken to
    # Of linearising again, where a hole is not the whole formula or the noise is not Gaussian.
    rounds: int = 3
