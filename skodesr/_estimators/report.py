"""A fitted model as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import sympy
from matplotlib import pyplot
from matplotlib.figure import Figure
from sympy.printing.mathml import MathMLPresentationPrinter

from skodesr._estimators.summary import warranted
from skodesr._expressions.symbolic import to_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
pre { background: #f5f5f5; padding: 1rem; white-space: pre-wrap }
table { border-collapse: collapse } th, td { padding: 0.3rem 0.7rem; border-bottom: 1px solid #ddd; text-align: left }
td { white-space: pre-line } img { max-width: 100% }
.equation { font-size: 1.3rem; margin: 1rem 0 } math { math-style: normal; margin: 0.3rem 0 }
"""


# SymPy undoes the XML writer's escapes of entities, so a name must not be able to spell one.
_INERT = str.maketrans("&<>", "＆＜＞")


class _MathPrinter(MathMLPresentationPrinter):
    """Browsers typeset MathML themselves."""

    def _leaf(self, tag: str, text: str) -> Any:
        leaf = self.dom.createElement(tag)
        leaf.appendChild(self.dom.createTextNode(text))
        return leaf

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> Any:
        return self._leaf("mi", symbol.name.translate(_INERT))

    def _print_Float(self, value: sympy.Float) -> Any:
        digits, _, exponent = f"{float(value):.4g}".partition("e")
        raised = str(int(exponent or 0)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
        return self._leaf("mn", digits.replace("-", "−") + f"×10{raised}" * bool(exponent))


def _typeset(left: str, equation: sympy.Expr) -> str:
    """Term by term, so that a long sum can break across lines."""
    printer, parts = _MathPrinter({"mul_symbol": "dot"}), [f"<mi>{escape(left)}</mi><mo>=</mo>"]
    for k, term in enumerate(equation.as_ordered_terms()):
        negative = term.could_extract_minus_sign()
        sign = f"<mo form='infix'>{'−' if negative else '+'}</mo>" if k or negative else ""
        parts.append(sign + printer.doprint(-term if negative else term))
    text = "".join(f"<math><mrow>{part}</mrow></math><wbr>" for part in parts)
    return f'<div class="equation">{text}</div>\n'


def html_report(model: Any, title: str, figures: Iterable[Figure], warnings: Sequence[str] = ()) -> str:
    """The `warnings` are those of reading the data."""
    rows = [["row", "name", "probability", "equations", "size", "score", "cost", "AIC", "source"]]
    for k, equations, size, score, cost, source, name, probability, _, aic in model.candidates_.itertuples():
        texts = "\n".join(map(to_text, equations))
        rows.append(
            [k, name, f"{probability:.3f}", texts, size, f"{score:.4f}", f"{cost:.1f}", f"{aic:.1f}", source]
        )
    constants = [
        [
            name,
            warranted(value, error),
            f"{error:.2g}",
            f"{warranted(lower, error)} to {warranted(upper, error)}",
        ]
        for name, value, error, lower, upper in model.estimate().itertuples()
    ]
    verdict, details = model.summary().split("\n\n", 1)
    sides = zip(model._left_sides(), model._written(), strict=True)
    omitted = [*warnings, *(note for note in model._notes if "left out" in note or "only" in note.lower())]
    try:
        code = model.export("python")
    except ValueError as refusal:
        code = str(refusal)
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
{"".join(_typeset(left.replace("`", ""), equation) for (left, _), equation in sides)}
<p><strong>{escape(verdict)}</strong></p>
<h2>Constants</h2>
{_table([["name", "value", "standard error", "95% interval"], *constants])}
<h2>Left out of the data</h2>
<ul>{"".join(f"<li>{escape(text)}</li>" for text in omitted or ["Nothing."])}</ul>
<h2>The fit</h2>
<pre>{escape(details)}</pre>
{"".join(map(_image, figures))}
<h2>Candidates</h2>
{_table(rows)}
<h2>Settings</h2>
<pre>{escape(repr(model))}</pre>
<h2>LaTeX</h2>
<pre>{escape(model.latex())}</pre>
<h2>Python</h2>
<pre>{escape(code)}</pre>
</body></html>
"""


def _table(rows: Sequence[Sequence[Any]]) -> str:
    """The first row is the header."""
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row) + "</tr>\n"
        for row, tag in zip(rows, ["th"] + ["td"] * len(rows), strict=False)
    )
    return f"<table>{''.join(lines)}</table>"


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    pyplot.close(figure)
    description = escape(figure.get_suptitle() or figure.axes[0].get_title())
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<p><img alt="{description}" src="data:image/png;base64,{encoded}"></p>\n'
