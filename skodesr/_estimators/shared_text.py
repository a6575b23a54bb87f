"""What the docstrings of both estimators say alike. A line `{key}` in one of them stands for the text of that key.

A text is a whole numpydoc entry. Where the type or the default differs between the estimators, it is only the
description, and stands below a heading of the estimator's own. Either docstring may add paragraphs after a text.
"""

from skodesr._docstrings import with_shared_text

_MODEL = {
    "known": """
        The part of the model that you already know, as equation text (see Notes), or the name of a curve or a
        system from :func:`standard_models`. A dict maps the name of each state or target to its equation, and the
        search finds the equations that are left out. If there is only one equation, a plain string will do. The
        equations are taken as written, except that their ``constants`` are fitted and their ``functions`` are
        searched for.

        For a standard model, every way of matching its variables to your columns is tried, and other parameters,
        such as ``constants``, may refer to its constants by name.
    """,
    "constants": """
    constants : list of str or dict, default=None
        The names of the parameters to fit, as they appear in ``known``, ``guesses`` or any other equation text. A
        name stands for the same value wherever it appears. A dict maps each name to one of these:

        - ``None``, for no first guess and no bounds;
        - a number, which is a first guess;
        - ``(low, high)``, for bounds, either of which may be ``None``;
        - ``(low, guess, high)``, for both.

        First guesses are optional. A guess only decides between two solutions that fit equally well, or helps
        where the likelihood has many optima.
    """,
    "functions": """
    functions : list of str, default=None
        The names of unknown functions in ``known`` or ``define``, for which the search finds formulas. An example
        is ``"mu"`` in ``"mu(food)*cells"``. A function depends only on the arguments that you write, and those may
        not contain another unknown function. A name that appears twice is the same function both times. A function
        may turn out to be 0.
    """,
    "define": """
    define : dict, default=None
        Named subexpressions, such as ``{"uptake": "qmax*S/(K + S)"}``. Each value is equation text or a number.
        Any equation text may use these names, including other definitions, in any order. The summary, the LaTeX
        and the exports show a definition by its name, and ``equations_`` has it written out.
    """,
    "guesses": """
    guesses : list, default=None
        Complete models to compare with each other and with what the search finds. Each is written like ``known``,
        and takes from ``known`` any equation that it leaves out. Every guess is fitted and serves as a starting
        point for the search. It always appears in ``candidates_``, with the source ``"given"`` and a cost that can
        be compared with those of the other candidates.
    """,
    "standard": """
    standard : str, path-like, list of these, or None, default="all"
        The standard models that compete with the search:

        - ``"all"`` is the whole catalogue, with most weight on the general models.
        - A field selects that field's models, weighted by how usual they are there, and the general models. The
          fields are ``"pharmacology"``, ``"biochemistry"``, ``"chemistry"``, ``"microbiology"``, ``"biology"``,
          ``"ecology"``, ``"agronomy"``, ``"epidemiology"`` and ``"physics"``.
        - A name from :func:`standard_models` selects that model.
        - The path of a TOML file selects the models that you have written in it. A path that is given as a string
          must end in ``.toml``.
        - A list combines any of these, and ``None`` selects no standard model.

        Standard models must obey ``operators``, ``max_size`` and your other constraints, just as the search must.
    """,
    "units": """
    units : dict, default=None
        Physical units by name, written as the Pint library reads them, such as ``{"v": "m/s", "T": "degC"}``. Any
        unit may be left out. Units guide the search, and label the constants, the summary and the plots. An
        equation that you give is checked against them, and conversion factors are inserted where it needs them.
        The fitted equations always take numbers in your own units.
    """,
}

_MEASUREMENTS = {
    "noise": """
        The distribution of the measurement errors. A dict gives one for each measured state or target.

        - ``"auto"`` is Gaussian, with a variance that grows with the value if the residuals clearly show that.
          Gross outliers are left out. With any other choice, every value counts.
        - ``"additive"`` is Gaussian with a constant variance, which gives ordinary least squares.
        - ``"relative"`` is log-normal.
        - ``"robust"`` is Student's t distribution with 4 degrees of freedom.
        - ``"poisson"`` is for counts.
    """,
    "sigma": """
    sigma : float, str or dict, default=None
        The standard deviation of the measurement errors. A dict gives one for each measured state or target. By
        default it is estimated from the residuals. A value is one of these:

        - a number;
        - the name of a column of ``X`` that holds a standard deviation for each row, and that is then not used as
          a variable;
        - a formula, such as ``"s0 + s1*conc"``. It may use ``constants``, which are fitted with all the others;
          input columns; and the name of the measured quantity itself, which stands for the model's value.

        Standard deviations count as absolute, and not as relative weights, so the summary reports chi-square. With
        ``noise="relative"``, they are those of the logarithm.
    """,
    "censored": """
    censored : float, str or dict, default=None
        The measurements that are known only to lie beyond a limit, such as the limit of quantification. A dict
        gives a value for each measured state or target.

        - A number is a lower limit. A measurement at or below it counts only as "below this limit".
        - A string names a column of ``X``. That column holds 1 where the true value is below the recorded value,
          -1 where it is above, and 0 for an ordinary measurement.

        A column called ``NAME_censored`` is used for the quantity ``NAME`` without being named here.
        :func:`read_table` and :func:`read_trajectories` make such columns from cells like ``<0.1``.
    """,
}

_SEARCH = {
    "operators": """
    operators : list of str, default=None
        The operations that the equations may contain besides sums, products and integer powers, which are always
        allowed. The default is ``"div"``, ``"sqrt"``, ``"pow"``, ``"exp"``, ``"log"``, ``"sin"``, ``"cos"`` and
        ``"abs"``. The search uses ``"tanh"``, ``"atan"``, ``"erf"``, ``"sign"``, ``"min"`` and ``"max"`` only if
        you list them.
    """,
    "parsimony": """
    parsimony : float, default=1.0
        A positive factor on the penalty for complexity. Higher values give shorter equations.
    """,
    "max_size": """
    max_size : int, default=None
        The largest size that a model may have, counted in the nodes of all its SymPy expressions together, as in
        the column ``size`` of ``candidates_``. By default there is no limit.
    """,
    "effort": """
    effort : float, default=1.0
        A positive factor on the amount of work that the search may do. Work is counted in evaluations and
        integration steps, and not in seconds, so the result does not depend on the speed of the computer. Raise it
        if ``stop_reason_`` is ``"effort"``.
    """,
    "max_time": """
    max_time : float, default=None
        A time limit for the whole fit, in seconds. At the limit, the fit ends within about another second and
        keeps the best model so far, as it does when you press Ctrl-C. Only the compilation during the first fit
        after installation comes on top. A note in the summary says if rows, runs or the network were left out for
        lack of time. By default there is no limit.
    """,
    "proposals": """
    proposals : {"both", "network", "search"}, default="both"
        Where the candidate forms come from. A *form* is a set of equations whose constants have no values yet.

        - ``"both"`` uses the search and the pretrained network. The network is loaded only if the quickest forms
          do not explain the data.
        - ``"network"`` is the method of the paper, except that constants are fitted. The network's forms are not
          edited, and no standard model competes.
        - ``"search"`` does without the network, and never imports PyTorch.
    """,
    "weights": """
        The pretrained network: the name of a bundled model, or the path of a file that
        ``python -m skodesr.pretrain`` wrote. See :doc:`/docs/pretraining`.
    """,
    "n_jobs": """
    n_jobs : int, default=None
        The number of cores for one fit. ``None`` means one core, and -1 means all. The result does not depend on
        it. joblib starts that many processes, whichever backend is active, and starting them takes a few seconds.
        With ``max_time``, threads are used instead.
    """,
    "device": """
    device : str, default="cpu"
        The PyTorch device on which the network runs, such as ``"cuda"``. All other work is done on the CPU.
    """,
    "verbose": """
    verbose : int, default=None
        Whether to show the progress of the fit. 1 always shows it, and 0 never does. By default, a fit that has run
        for three seconds shows its progress in a terminal or a notebook, and stays silent in a pipe or a worker.
    """,
    "random_state": """
    random_state : int, RandomState instance, Generator or None, default=None
        The seed of the search. Pass an integer to get the same result from every fit.
    """,
}

_ATTRIBUTES = {
    "equations_": """
    equations_ : list of sympy.Expr
        The fitted equations, one for each state or target, in the units of the data. Symbols are named after the
        columns, or ``x0``, ``x1``, ... if the columns have no names.
    """,
    "forms_": """
    forms_ : list of sympy.Expr
        The same equations as ``equations_``, with a symbol in place of each fitted constant. Constants that the
        search introduced are called ``c0``, ``c1``, ... after their rows in ``constants_``.
    """,
    "functions_": """
    functions_ : dict of str to sympy.Lambda
        The formula that the search found for each of the unknown ``functions``.
    """,
    "constants_": """
    constants_ : pandas.DataFrame
        The fitted constants, one in each row, with these columns:

        - ``equation``: the equation in which the constant first appears.
        - ``term``: the term that the constant multiplies. If the constant stands inside the term, a ``?`` marks
          its place.
        - ``value``: the estimate. If the constant differs between runs or groups, this is its typical value.
        - ``std_error``: the standard error. It is infinite if the data cannot determine the constant.
        - ``name``: the name by which ``forms_`` and :meth:`estimate` refer to the constant.
        - ``spread``: the standard deviation of the constant between runs or groups, or 0 if they all share it.
        - ``unit``: the unit, if it follows from ``units``, and otherwise an empty string.
    """,
    "covariance_": """
    covariance_ : pandas.DataFrame
        The covariance matrix of the fitted constants, labelled by their names. A constant that the data cannot
        determine has an infinite variance, and NaN in the rest of its row and column.
    """,
    "candidates_": """
    candidates_ : pandas.DataFrame
        The best model, its close rivals and the best smaller models, with the best in row 0. A function that can
        be written in several ways has only one row. :meth:`select` makes another row the fitted model. The columns
        are:

        - ``equations``: a list of SymPy expressions, as in ``equations_``.
        - ``size``: the number of nodes in those expressions.
        - ``score``: R² on the data of the fit.
        - ``cost``: the number that ranks the candidates, where lower is better. :doc:`/docs/method` defines it.
        - ``source``: ``"given"``, ``"standard"``, ``"network"`` or ``"search"``.
        - ``name``: the name of a standard model.
        - ``probability``: the probability that this form is exactly the true one. After a search, the column sums
          to less than 1, and the remainder is the probability that no listed form is right. If you gave all the
          candidates yourself, it sums to 1. It is NaN for approximations that were ranked by held-out error.
        - ``log_likelihood``: the logarithm of the maximised likelihood. It is NaN, and so is ``aic``, for a system
          that cannot follow whole runs.
        - ``aic``: Akaike's information criterion. As in R, the parameters of the noise count too.
        - ``varying``: the constants that differ between runs or groups, as text. Rows may differ only in this.
    """,
    "verdict_": """
    verdict_ : {"supported", "ambiguous", "approximate", "poor"}
        How far the data support the model. :meth:`summary` begins with the reason.

        - ``"supported"``: the residuals look like noise, the data determine the constants, and the form is far
          more probable than any other.
        - ``"ambiguous"``: the residuals look like noise, but the data do not single out this form or these values
          of the constants.
        - ``"approximate"``: the model follows the data, but its residuals show a pattern or are larger than
          ``sigma`` allows.
        - ``"poor"``: the model does not follow the data, or there are too few data to tell.
    """,
    "stop_reason_": """
    stop_reason_ : {"converged", "effort", "max_time", "interrupted"}
        Why the fit ended: it had nothing left to try, it used up the work that ``effort`` allows, it ran short of
        time, or you pressed Ctrl-C.
    """,
    "n_features_in_": """
    n_features_in_ : int
        The number of columns seen during :meth:`fit`.
    """,
    "feature_names_in_": """
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The names of the columns seen during :meth:`fit`. It is defined only if the columns had names.
    """,
}

_NOTES = {
    "equation_text": """
    **Equation text** may contain numbers, names, brackets, the operators ``+ - * / ** ^``, the number ``pi``,
    conditions such as ``where(x < a, b, c)``, and the functions ``sqrt``, ``exp``, ``log``, ``ln``, ``log10``,
    ``log2``, ``sin``, ``cos``, ``tan``, ``asin``, ``atan``, ``sinh``, ``cosh``, ``tanh``, ``erf``, ``abs``,
    ``sign``, ``min`` and ``max``. Put backticks around a name that is not an identifier, such as ``mass (kg)``. The
    text is read by skodesr's own parser, and is never evaluated as Python.

    A name that you have not declared is an error. A name that you declare and do not use is an error too, except in
    a model with ``define``, where it is left out with a note.
    """,
    "what_bands_mix": """
    The bands mix the rows of ``candidates_`` by their probabilities, and allow for the chance that none of them is
    right. After :meth:`select`, they take the selected form as right. Like the standard errors, they are widened
    if the residuals are clearly correlated, unless ``noise`` or ``sigma`` was given to the estimator.
    """,
}

_ARGUMENTS = {
    "level": """
    level : float, default=0.95
        The confidence level, between 0 and 1.
    """,
    "figure": """
    figure : matplotlib.figure.Figure
        The figure. Call its ``savefig`` method to write it to a file.
    """,
}

with_estimator_text = with_shared_text(_MODEL | _MEASUREMENTS | _SEARCH | _ATTRIBUTES | _NOTES | _ARGUMENTS)
