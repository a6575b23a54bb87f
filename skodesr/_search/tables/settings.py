"""The tuned numbers of the search for a table's model. Costs and prices are in nats.

A count that is said to grow with the effort is multiplied by the estimator's parameter `effort`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tables:
    # --- How much of a table is seen ---

    # At most so many columns are searched, since the building blocks grow with the fifth power of their number.
    columns: int = 10
    # Forms are sought on a sample of so many rows.
    rows: int = 320
    # The leading forms are then ranked on so many rows.
    ranked_rows: int = 3000
    # Among groups, that ranking has at least so many rows for each group.
    rows_per_group: int = 4
    # A periodogram uses so many rows, since it needs several for each turn of a fast wave.
    spectrum_rows: int = 20_000
    # A table of up to so many rows is too short to fit each exponent, or to hold rows out.
    few_rows: int = 60

    # --- How the rows count ---

    # However patterned the residuals are, the final comparison counts at least so many rows.
    least_count: float = 40.0
    # The search counts at least so many, since the way to the right form may lead through long ones.
    generous_count: float = 80.0
    # In a table of up to so many rows, the kind of noise is left to the final comparison.
    fewest_rows: int = 12
    # A target is wide if its upper decile is so many times its lower one. It may then need relative weights.
    wide_ratio: float = 30.0
    # The holes are searched again at most so often, each time around the best fit.
    refills: int = 2
    # They are searched again if the logarithms of the rows' weights have changed by this standard deviation.
    stale_weights: float = 0.3
    # Least squares does well with weights that are somewhat wrong, so Gaussian noise has this larger limit.
    stale_gaussian_weights: float = 2.0

    # --- The network ---

    # So many of the network's forms are fitted. The count grows with the effort.
    proposals: int = 200
    # So many of those are also tried with inner constants. The count grows with the effort.
    elaborated: int = 60
    # Where the network works alone, Bayesian optimisation takes so many steps.
    iterations: int = 10

    # --- Products and waves ---

    # The factors of a product take at most so many different ratios of columns as their argument.
    ratios: int = 700
    # The beam search on the lattice of exponents keeps so many points.
    lattice_width: int = 300
    # So many of those points are fitted.
    lattice_forms: int = 40
    # So many peaks of a periodogram are tried, and at most so many waves are added one after another.
    waves: int = 3

    # --- Sums of building blocks ---

    # The beam search for sums of monomials keeps so many sums of each length.
    monomial_beam: int = 16
    # Those sums have at most so many terms.
    monomial_terms: int = 10
    # The beam search for sums of any blocks keeps so many sums of each length.
    block_beam: int = 8
    # Those sums have at most so many terms.
    block_terms: int = 4
    # Among so many blocks the best first one is rarely in the best sum. So a second search has prices times this.
    thrifty_price_factor: float = 20.0
    # A brief search fits the inner constants of so many families of curves. The count grows with the effort.
    curves: int = 20

    # --- Edits ---

    # A form below this price that leaves only noise is hardly ever beaten by a wider search.
    short_price: float = 24.0
    # A round of edits ends after so many edits without a gain. This and the next three grow with the effort.
    first_patience: int = 8
    # The wider lines of edits, and the growth of approximations, wait for so many edits.
    wider_patience: int = 12
    # The brief search beside a standard model waits for so many edits.
    brief_patience: int = 2
    # Once a form is exact, any round waits for so many edits.
    exact_patience: int = 4
    # A round may make so many fits for each edit that it would wait for.
    fits_per_edit: int = 100
    # A form that leaves less than this share of the variance is near an exact law.
    near_law: float = 0.005
    # Unless one is, a line of edits ends with a round that leaves more than this share of the lowest error.
    stalled_round: float = 0.9
    # The last edits may make so many fits. The count grows with the effort.
    last_fits: int = 250

    # --- Origins ---

    # Shifted columns are searched thoroughly if the best form leaves a pattern of at most the first share of the
    # variance, or if a quick look at them leaves at most the second.
    promising_shift: tuple[float, float] = (0.02, 0.1)
    # Their shifts are refitted, and they are searched again, at most so often.
    origin_rounds: int = 3

    # --- Simple numbers ---

    # A constant is tried at a simple value within this distance. Any further, and one would always be in reach.
    snap_reach: float = 0.05
    # A constant snaps only if its relative error, times the rarity of the number, is below this.
    snap_error: float = 0.012
    # The snapping of one form ends after so many values were refused.
    snap_failures: int = 3

    # --- Shortlists ---

    # So many of the best forms go on from the sample to more rows.
    finalists: int = 20
    # So many of the best forms go on from a hole's search to the whole model.
    proposed: int = 8
    # Each of those two shortlists also holds up to so many forms that are simpler than all better ones.
    simpler: int = 12
    # So many forms that are larger and closer than the best one are proposed too.
    larger: int = 4

    # --- Approximations ---

    # Approximations are grown on so many rows.
    growing_rows: int = 800
    # Their growth may make so many fits. The count grows with the effort.
    growing_fits: int = 1800
    # About so many of them are proposed, along the front of size against held-out error.
    approximations: int = 16
    # Each node of a formula must lower the held-out error by this share.
    node_worth: float = 0.004
    # That share is raised by this number over the count of rows, which the best of many nodes gains by chance.
    chance_gain: float = 2.0
    # Each nat of the grammar's prices of its functions counts as so many more nodes.
    nodes_per_nat: float = 0.3
    # A formula can be read if it has at most the first number of nodes. Many columns may raise that to the second.
    readable_size: tuple[int, int] = (22, 34)
    # To that end, it may have so many nodes more than a straight line in its columns.
    beyond_line: int = 4
    # Each node beyond the readable size must lower the logarithm of the held-out error by this.
    unreadable_worth: float = 0.1
    # An ornament must lower the logarithm of the held-out error by this.
    ornament_worth: float = 0.7
    # A straight line has at most so many columns.
    line_columns: int = 200
    # Nor may the count of its columns, times the cells of the table, exceed this.
    line_work: int = 10**9
    # A straight line may have this multiple of the best line's held-out error.
    line_slack: float = 1.02
    # A curve was chosen on the same rows that judge it, so it may have only this multiple.
    curve_slack: float = 0.88
    # The logarithm of any held-out error beyond those multiples counts so many times more.
    excess_weight: float = 100.0
    # The rows are held out in so many blocks along each column.
    held_out_blocks: int = 5
    # An approximation must beat the likeliest law by so many standard errors, or by more in a user's few folds.
    clear_gain: float = 2.0
    # In the user's folds, it may instead leave less than this share of the law's error.
    clear_share: float = 0.5

    # --- The prior ---

    # This is the price of a constant that differs by group, as a third of all constants are taken to do.
    effect_price: float = 0.7
    # A curve has a spike if, between the rows, it lies so many widths of the target's range from its middle.
    spike_reach: float = 2.0
