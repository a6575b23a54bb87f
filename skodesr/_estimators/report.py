"""A fitted model as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterable
from html import escape
from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure

from skodesr._expressions.symbolic import to_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
pre { background: #f5f5f5; padding: 1rem; white-space: pre-wrap }
table { border-collapse: collapse } th, td { padding: 0.3rem 0.7rem; border-bottom: 1px solid #ddd; text-align: left }
td { white-space: pre-line } img { max-width: 100% }
"""


def html_report(model: Any, title: str, figures: Iterable[Figure]) -> str:
    rows = [["row", *model.candidates_.columns]]
    for k, equations, size, score, cost, source in model.candidates_.itertuples():
        rows.append([k, "\n".join(map(to_text, equations)), size, f"{score:.4f}", f"{cost:.1f}", source])
    table = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row) + "</tr>\n"
        for row, tag in zip(rows, ["th"] + ["td"] * len(rows), strict=False)
    )
    verdict, details = model.summary().split("\n\n", 1)
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
<p><strong>{escape(verdict)}</strong></p>
<pre>{escape(details)}</pre>
{"".join(map(_image, figures))}
<h2>Candidates</h2>
<p>A cost that is lower by 3 makes a model 20 times as likely.</p>
<table>{table}</table>
<h2>LaTeX</h2>
<pre>{escape(model.latex())}</pre>
<h2>Settings</h2>
<pre>{escape(repr(model))}</pre>
</body></html>
"""


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    pyplot.close(figure)
    description = escape(figure.get_suptitle() or figure.axes[0].get_title())
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<p><img alt="{description}" src="data:image/png;base64,{encoded}"></p>\n'
