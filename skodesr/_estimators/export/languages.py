"""The syntax of each programming language. All texts are templates.

Where a language would give a complex number, raise an error or pass over a NaN, a helper gives NaN instead.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Language(NamedTuple):
    comment: str
    first: int  # index
    calls: Mapping[str, str]  # as a `Printer` takes them
    assignment: str
    item: str  # of a vector
    column: str  # of a table
    by_group: str  # the typical value and each group's, at the number that a column holds
    system: tuple[str, str]  # what a function of the states begins and ends with
    table: tuple[str, str]
    helpers: Mapping[str, str] = {}  # by name; each is written if it is called
    preamble: str = ""
    result: str = "{value}, "
    operators: tuple[str, str] = ("*", "/")


_NUMPY = {name: f"numpy.{name}({{}})" for name in "exp log sqrt sin cos tan tanh abs sign".split()}  # noqa: SIM905
PYTHON = Language(
    "#",
    0,
    _NUMPY
    | {
        "asin": "numpy.arcsin({})",
        "atan": "numpy.arctan({})",
        "erf": "erf({})",
        "whole": "{}**{}",
        "pow": "numpy.power({}, {})",
    }
    | {"min": "numpy.minimum({}, {})", "max": "numpy.maximum({}, {})"},
    "{name} = {value}",
    "numpy.float64({vector}[{k}])",
    "numpy.asarray(column({k}), float)",
    "numpy.array([{values}])[[find_group(label) + 1 for label in column({k})]]",
    (
        "def {name}(t, x, u=()):\n    u = u(t) if callable(u) else u",
        "    return numpy.array([{results}])",
    ),
    (
        """def predict(X):
    named = set(getattr(X, "columns", ())) & set(COLUMNS)
    X = X if named else numpy.atleast_2d(numpy.asarray(X, object))

    def column(k):
        return X[COLUMNS[k]] if named else X[:, k]
""",
        "    y = numpy.column_stack([numpy.broadcast_to(y, len(X)) for y in [{results}]])\n"
        "    return y[:, 0] if y.shape[1] == 1 else y",
    ),
    {"erf": "from math import erf\n\nerf = numpy.vectorize(erf, otypes=[float])"},
    "import numpy\n",
)

C = Language(
    "//",
    0,
    {"abs": "fabs({})", "sign": "signum({})", "min": "smaller({}, {})", "max": "larger({}, {})"},
    "const double {name} = {value};",
    "{vector}[{k}]",
    "x[{k}]",
    "x[{k}] >= 0 && x[{k}] <= {count} ? (const double[]){{{values}}}[(int) x[{k}]] : NAN",
    ("void {name}(double t, const double *x, const double *u, double *out) {{", "    {results}\n}}"),
    ("void predict(const double *x, double *out) {{", "    {results}\n}}"),
    {
        "signum": "static double signum(double a) { return isnan(a) ? a : (a > 0) - (a < 0); }",
        "smaller": "static double smaller(double a, double b) { return isnan(a) || a < b ? a : b; }",
        "larger": "static double larger(double a, double b) { return isnan(a) || a > b ? a : b; }",
    },
    "#include <math.h>\n",
    "out[{k}] = {value};\n    ",
)

JULIA = Language(
    "#",
    1,
    {name: f"real{name}({{}})" for name in ("log", "sqrt", "asin", "sin", "cos", "tan")}
    | {"whole": "{}^{}", "pow": "realpow({}, {})"},
    "{name} = {value}",
    "float({vector}[{k}])",
    "float(x[{k}])",
    "[{values}][Int(x[{k}]) + 1]",
    ("function {name}(x, u, t)", "    return [{results}]\nend"),
    ("function predict(x)", "    return [{results}]\nend"),
    {f"real{name}": f"real{name}(a) = a < 0 ? NaN : {name}(a)" for name in ("log", "sqrt")}
    | {f"real{name}": f"real{name}(a) = isinf(a) ? NaN : {name}(a)" for name in ("sin", "cos", "tan")}
    | {
        "realasin": "realasin(a) = abs(a) > 1 ? NaN : asin(a)",
        "erf": "erf(a) = ccall((:erf, Base.Math.libm), Float64, (Float64,), a)",
        "realpow": "realpow(a, b) = a < 0 && !isinteger(b) ? NaN : a^b",
    },
)

MATLAB = Language(
    "%",
    1,
    {name: f"defined({name}({{}}))" for name in ("log", "sqrt", "asin")}
    | {"whole": "{}.^{}", "pow": "defined(power({}, {}))"}
    | {name: f"both(@{name}, {{}}, {{}})" for name in ("min", "max")},
    "{name} = {value};",
    "{vector}({k})",
    "X(:, {k})",
    "interp1(0:{count}, [{values}], X(:, {k}), 'nearest')",
    ("function out = {name}(t, x, u)", "    out = vertcat({results});\nend"),
    (
        "function out = predict(X)\n    column = @(value) value + zeros(size(X, 1), 1);",
        "    out = cell2mat(cellfun(column, {{{results}}}, 'UniformOutput', false));\nend",
    ),
    {
        "defined": "function a = defined(a)\n    a(imag(a) ~= 0) = NaN;\n    a = real(a);\nend",
        "both": "function out = both(f, a, b)\n    out = f(a, b);\n    out(isnan(a) | isnan(b)) = NaN;\nend",
    },
    result="({value}), ",
    operators=(".*", "./"),
)

R = Language(
    "#",
    1,
    {"whole": "{}^{}", "pow": "(({})^({}))", "min": "pmin({}, {})", "max": "pmax({}, {})"}
    | {"erf": "(2*pnorm(sqrt(2)*({})) - 1)"},
    "{name} <- {value}",
    "{vector}[[{k}]]",
    "as.numeric(X[, {k}, drop = TRUE])",
    "c({values})[X[, {k}, drop = TRUE] + 1]",
    ("{name} <- function(t, x, u) {{", "    c({results})\n}}"),
    (
        "predict <- function(X) {{",
        "    unname(cbind(numeric(nrow(X)), {results})[, -1])\n}}",
    ),
)

LANGUAGES = {"python": PYTHON, "c": C, "julia": JULIA, "matlab": MATLAB, "r": R}
