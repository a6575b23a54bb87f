"""The syntax of each programming language. Its texts are templates for `str.format`.

Where a language would give a complex number, raise an error or pass over a NaN, a helper gives NaN instead.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Frame(NamedTuple):
    """What a function begins and ends with. The beginning takes its {name}, and the end its {results}."""

    begin: str
    end: str


class Language(NamedTuple):
    comment: str  # What a comment begins with.
    first_index: int
    # The operators that are no function of their own name, as a `Printer` takes them.
    calls: Mapping[str, str]
    assignment: str  # Gives a {name} a {value}.
    item: str  # Entry {k} of a {vector}.
    column: str  # Column {k} of a table.
    by_group: str  # Picks among the {values}, a typical one and those of {count} groups, by the group in column {k}.
    system: Frame  # The frame of a function of the states.
    table: Frame  # The frame of a function of a table.
    # The source of each helper by its name. It is written only if it is called.
    helpers: Mapping[str, str] = {}
    preamble: str = ""
    result: str = "{value}, "  # Result {k} in the list of a function's results.
    times: str = "*"
    over: str = "/"


_PYTHON_PREDICT = """def predict(X):
    named = set(getattr(X, "columns", ())) & set(COLUMNS)
    X = X if named else numpy.atleast_2d(numpy.asarray(X, object))

    def column(k):
        return X[COLUMNS[k]] if named else X[:, k]
"""

PYTHON = Language(
    comment="#",
    first_index=0,
    calls={
        "exp": "numpy.exp({})",
        "log": "numpy.log({})",
        "sqrt": "numpy.sqrt({})",
        "sin": "numpy.sin({})",
        "cos": "numpy.cos({})",
        "tan": "numpy.tan({})",
        "tanh": "numpy.tanh({})",
        "asin": "numpy.arcsin({})",
        "atan": "numpy.arctan({})",
        "abs": "numpy.abs({})",
        "sign": "numpy.sign({})",
        "whole": "{}**{}",
        "pow": "numpy.power({}, {})",
        "min": "numpy.minimum({}, {})",
        "max": "numpy.maximum({}, {})",
        "nan": "numpy.nan",
        "where": "numpy.where(numpy.isnan({3}), numpy.nan, numpy.where({0}, {1}, {2}))",
        "and": "({}) & ({})",
        "or": "({}) | ({})",
    },
    assignment="{name} = {value}",
    item="numpy.float64({vector}[{k}])",
    column="numpy.asarray(column({k}), float)",
    by_group="numpy.array([{values}])[[find_group(label) + 1 for label in column({k})]]",
    system=Frame(
        begin="def {name}(t, x, u=()):",
        end="    return numpy.array([{results}])",
    ),
    table=Frame(
        begin=_PYTHON_PREDICT,
        end="    y = numpy.column_stack([numpy.broadcast_to(y, len(X)) for y in [{results}]])\n"
        "    return y[:, 0] if y.shape[1] == 1 else y",
    ),
    helpers={"erf": "from math import erf\n\nerf = numpy.vectorize(erf, otypes=[float])"},
    preamble="import numpy\n",
)

C = Language(
    comment="//",
    first_index=0,
    calls={
        "abs": "fabs({})",
        "sign": "signum({})",
        "min": "smaller({}, {})",
        "max": "larger({}, {})",
        "nan": "NAN",
        "where": "(isnan({3}) ? NAN : {0} ? {1} : {2})",
        "and": "({} && {})",
        "or": "({} || {})",
    },
    assignment="const double {name} = {value};",
    item="{vector}[{k}]",
    column="x[{k}]",
    by_group="x[{k}] >= 0 && x[{k}] <= {count} ? (const double[]){{{values}}}[(int) x[{k}]] : NAN",
    system=Frame(
        begin="void {name}(double t, const double *x, const double *u, double *out) {{",
        end="    {results}\n}}",
    ),
    table=Frame(
        begin="void predict(const double *x, double *out) {{",
        end="    {results}\n}}",
    ),
    helpers={
        "signum": "static double signum(double a) { return isnan(a) ? a : (a > 0) - (a < 0); }",
        "smaller": "static double smaller(double a, double b) { return isnan(a) || a < b ? a : b; }",
        "larger": "static double larger(double a, double b) { return isnan(a) || a > b ? a : b; }",
    },
    preamble="#include <math.h>\n",
    result="out[{k}] = {value};\n    ",
)

JULIA = Language(
    comment="#",
    first_index=1,
    calls={
        "log": "reallog({})",
        "sqrt": "realsqrt({})",
        "sin": "realsin({})",
        "cos": "realcos({})",
        "tan": "realtan({})",
        "asin": "realasin({})",
        "whole": "{}^{}",
        "pow": "realpow({}, {})",
        "nan": "NaN",
        "where": "(isnan({3}) ? NaN : {0} ? {1} : {2})",
        "and": "({} && {})",
        "or": "({} || {})",
    },
    assignment="{name} = {value}",
    item="float({vector}[{k}])",
    column="float(x[{k}])",
    by_group="[{values}][Int(x[{k}]) + 1]",
    system=Frame(begin="function {name}(x, u, t)", end="    return [{results}]\nend"),
    table=Frame(begin="function predict(x)", end="    return [{results}]\nend"),
    helpers={
        "reallog": "reallog(a) = a < 0 ? NaN : log(a)",
        "realsqrt": "realsqrt(a) = a < 0 ? NaN : sqrt(a)",
        "realsin": "realsin(a) = isinf(a) ? NaN : sin(a)",
        "realcos": "realcos(a) = isinf(a) ? NaN : cos(a)",
        "realtan": "realtan(a) = isinf(a) ? NaN : tan(a)",
        "realasin": "realasin(a) = abs(a) > 1 ? NaN : asin(a)",
        "erf": "erf(a) = ccall((:erf, Base.Math.libm), Float64, (Float64,), a)",
        "realpow": "realpow(a, b) = a < 0 && !isinteger(b) ? NaN : a^b",
    },
)

# MATLAB has no conditional expression, and any argument may be a column or one number.
_MATLAB_BRANCH = """function out = branch(condition, a, b, compared)
    blank = zeros(size(condition + a + b));
    holds = (condition + blank) > 0;
    a = a + blank;
    out = b + blank;
    out(holds) = a(holds);
    out(isnan(compared + blank)) = NaN;
end"""

MATLAB = Language(
    comment="%",
    first_index=1,
    calls={
        "log": "defined(log({}))",
        "sqrt": "defined(sqrt({}))",
        "asin": "defined(asin({}))",
        "whole": "{}.^{}",
        "pow": "defined(power({}, {}))",
        "min": "both(@min, {}, {})",
        "max": "both(@max, {}, {})",
        "nan": "NaN",
        "where": "branch({0}, {1}, {2}, {3})",
        "and": "({} & {})",
        "or": "({} | {})",
    },
    assignment="{name} = {value};",
    item="{vector}({k})",
    column="X(:, {k})",
    by_group="interp1(0:{count}, [{values}], X(:, {k}), 'nearest')",
    system=Frame(
        begin="function out = {name}(t, x, u)",
        end="    out = vertcat({results});\nend",
    ),
    table=Frame(
        begin="function out = predict(X)\n    column = @(value) value + zeros(size(X, 1), 1);",
        end="    out = cell2mat(cellfun(column, {{{results}}}, 'UniformOutput', false));\nend",
    ),
    helpers={
        "defined": "function a = defined(a)\n    a(imag(a) ~= 0) = NaN;\n    a = real(a);\nend",
        "both": "function out = both(f, a, b)\n    out = f(a, b);\n    out(isnan(a) | isnan(b)) = NaN;\nend",
        "branch": _MATLAB_BRANCH,
    },
    result="({value}), ",
    times=".*",
    over="./",
)

# The result of ifelse is only as long as its condition, which may be one number beside columns.
_R_BRANCH = """branch <- function(condition, a, b, compared) {
    n <- max(length(condition), length(a), length(b))
    ifelse(rep_len(is.na(compared), n), NaN, ifelse(rep_len(condition, n), a, b))
}"""

R = Language(
    comment="#",
    first_index=1,
    calls={
        "whole": "{}^{}",
        "pow": "(({})^({}))",
        "min": "pmin({}, {})",
        "max": "pmax({}, {})",
        "erf": "(2*pnorm(sqrt(2)*({})) - 1)",
        "nan": "NaN",
        "where": "branch({0}, {1}, {2}, {3})",
        "and": "({} & {})",
        "or": "({} | {})",
    },
    assignment="{name} <- {value}",
    item="{vector}[[{k}]]",
    column="as.numeric(X[, {k}, drop = TRUE])",
    by_group="c({values})[X[, {k}, drop = TRUE] + 1]",
    system=Frame(
        begin="{name} <- function(t, x, u) {{",
        end="    c({results})\n}}",
    ),
    table=Frame(
        begin="predict <- function(X) {{",
        end="    unname(cbind(numeric(nrow(X)), {results})[, -1])\n}}",
    ),
    helpers={"branch": _R_BRANCH},
)

LANGUAGES = {"python": PYTHON, "c": C, "julia": JULIA, "matlab": MATLAB, "r": R}
