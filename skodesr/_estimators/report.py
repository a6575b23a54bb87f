"""A fitted model as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import pandas as pd
import sympy
from matplotlib import pyplot
from matplotlib.figure import Figure
from sympy.printing.mathml import MathMLPresentationPrinter

from skodesr._estimators.printing import NamedAnswer
from skodesr._estimators.summary import Summary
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
_RELATIONS = {"<": "&#x3C;", "<=": "≤", ">": "&#x3E;", ">=": "≥", "==": "=", "!=": "≠"}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def html_report(model: Any, title: str, figures: Iterable[Figure], warnings: Sequence[str] = ()) -> str:
    """Return the report on a fitted estimator. The `warnings` are those of reading the data."""
    summary = model._summary()
    notes = [*warnings, *summary.notes]
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
{_equations(summary)}
<p><strong>{escape(summary.verdict)}</strong></p>
<h2>Constants</h2>
{_constants_table(summary)}
<h2>Notes on the data and the fit</h2>
{_bullets(notes or ["None."])}
<h2>The fit</h2>
<pre>{escape(summary.details())}</pre>
{"".join(map(_image, figures))}
<h2>Candidates</h2>
{_candidates_table(model.candidates_, list(map(model._named, model._answers)))}
<h2>Settings</h2>
<pre>{escape(repr(model))}</pre>
<h2>LaTeX</h2>
<pre>{escape(model.latex())}</pre>
<h2>Python</h2>
<pre>{escape(_python_code(model))}</pre>
</body></html>
"""


class _MathPrinter(MathMLPresentationPrinter):
    """Writes MathML, which browsers typeset themselves, with names as they are and numbers to some `digits`."""

    digits = 4

    def _leaf(self, tag: str, text: str) -> Any:
        leaf = self.dom.createElement(tag)
        leaf.appendChild(self.dom.createTextNode(text))
        return leaf

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> Any:
        return self._leaf("mi", symbol.name.translate(_INERT))

    def _row(self, *children: Any, tag: str = "mrow") -> Any:
        row = self.dom.createElement(tag)
        for child in children:
            row.appendChild(child)
        return row

    def _print_AppliedUndef(self, call: sympy.Function) -> Any:
        arguments = []
        for argument in call.args:
            arguments += [self._leaf("mo", ","), self._print(argument)]
        brackets = self._row(self._leaf("mo", "("), *arguments[1:], self._leaf("mo", ")"))
        return self._row(self._print(sympy.Symbol(call.name)), brackets)

    def _print_Piecewise(self, cases: sympy.Piecewise) -> Any:
        rows = []
        for value, condition in cases.args:
            if condition == sympy.true:
                case = self._leaf("mtext", "otherwise")
            else:
                case = self._row(self._leaf("mtext", "if\u00a0"), self._print(condition))
            cells = [self._row(cell, tag="mtd") for cell in (self._print(value), case)]
            rows.append(self._row(*cells, tag="mtr"))
        return self._row(self._leaf("mo", "{"), self._row(*rows, tag="mtable"))

    def _print_Relational(self, relation: sympy.Rel) -> Any:
        sign = self._leaf("mo", _RELATIONS[relation.rel_op])
        return self._row(self._print(relation.lhs), sign, self._print(relation.rhs))

    def _print_Float(self, value: sympy.Float) -> Any:
        mantissa, _, exponent = f"{float(value):.{self.digits}g}".partition("e")
        text = mantissa.replace("-", "−")
        if exponent:
            text += "×10" + str(int(exponent)).translate(_SUPERSCRIPTS)
        return self._leaf("mn", text)


def _equations(summary: Summary) -> str:
    printer = _MathPrinter({"mul_symbol": "dot"})
    if summary.model.names_constants:
        # A fixed number, such as 273.15, needs all its digits.
        printer.digits = 6
    typeset = summary.model.typeset()

    blocks = []
    for left, equation in zip(summary.left_sides, typeset.equations, strict=True):
        blocks.append(_typeset(f"<mi>{escape(left.replace('`', ''))}</mi>", equation, printer))
    for part, formula in typeset.parts:
        blocks.append(_typeset(printer.doprint(part), formula, printer))
    for column, sigma in typeset.sigmas.items():
        blocks.append(_typeset(f"<msub><mi>σ</mi><mi>{escape(column)}</mi></msub>", sigma, printer))
    for line in (*summary.start_lines, *summary.model.lag_lines()):
        blocks.append(f"<p><code>{escape(line)}</code></p>\n")
    return "".join(blocks)


def _typeset(left: str, equation: sympy.Expr, printer: _MathPrinter) -> str:
    """Return an equation as MathML, term by term, so that a long sum can break across lines. `left` is MathML."""
    parts = [f"{left}<mo>=</mo>"]
    for k, term in enumerate(equation.as_ordered_terms()):
        if term.could_extract_minus_sign():
            parts.append("<mo form='infix'>−</mo>" + printer.doprint(-term))
        elif k > 0:
            parts.append("<mo form='infix'>+</mo>" + printer.doprint(term))
        else:
            parts.append(printer.doprint(term))
    text = "".join(f"<math><mrow>{part}</mrow></math><wbr>" for part in parts)
    return f'<div class="equation">{text}</div>\n'


def _constants_table(summary: Summary) -> str:
    if not len(summary.constants):
        return "<p>None.</p>"
    table = summary.constants_table(always_named=True)
    return _table(list(table), table.to_numpy().tolist())


def _candidates_table(candidates: pd.DataFrame, answers: Sequence[NamedAnswer]) -> str:
    header = ["row", "name", "probability", "equations", "size", "score", "cost", "AIC", "source"]
    rows = []
    for number, candidate in enumerate(candidates.to_dict("records")):
        lines = _candidate_lines(answers[number], candidate["equations"])
        if candidate["varying"]:
            lines.append(f"Varying: {candidate['varying']}")
        row = [
            number,
            candidate["name"],
            "" if pd.isna(candidate["probability"]) else f"{candidate['probability']:.3f}",
            "\n".join(lines),
            candidate["size"],
            f"{candidate['score']:.4f}",
            f"{candidate['cost']:.1f}",
            f"{candidate['aic']:.1f}",
            candidate["source"],
        ]
        rows.append(row)
    return _table(header, rows)


def _candidate_lines(candidate: NamedAnswer, equations: Sequence[sympy.Expr]) -> list[str]:
    """Return a candidate's equations. With definitions, those are long and shared, so its functions stand for them."""
    model = candidate.answer.model
    if not model.label.definitions:
        return list(map(to_text, equations))
    if model.holes and all(hole.equation is None for hole in model.holes):
        return candidate.function_lines()
    return [*candidate.equation_texts(), *candidate.function_lines()]


def _python_code(model: Any) -> str:
    """Return the model's export to Python, or the reason why it has none."""
    try:
        return str(model.export("python"))
    except ValueError as refusal:
        return str(refusal)


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [_table_row(header, "th")]
    lines += [_table_row(row, "td") for row in rows]
    return f"<table>{''.join(lines)}</table>"


def _table_row(cells: Sequence[Any], tag: str) -> str:
    content = "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>\n"


def _bullets(texts: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f"<ul>{items}</ul>"


def _image(figure: Figure) -> str:
    """Return a figure as an embedded PNG, and close it."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    pyplot.close(figure)
    description = escape(figure.get_suptitle() or figure.axes[0].get_title())
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<p><img alt="{description}" src="data:image/png;base64,{encoded}"></p>\n'
