"""The score over a plane of the latent space, as in figure 4 of the Graph-Eq paper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_X_y

from skodesr._compiled import numerics
from skodesr._data.arguments import check_number
from skodesr._data.tables import Table, informative_columns, most_relevant, search_scales
from skodesr._estimators.tables.estimator import GraphEqRegressor
from skodesr._expressions.symbolic import to_sympy, to_text
from skodesr._networks.grapheq.graphs import MAX_VARIABLES, to_equation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_latent_landscape(model: GraphEqRegressor, X: Any, y: Any, *, resolution: int = 60) -> Figure:
    """Draw 1 / (1 + MSE) for one target over two principal components of the latent space.

    The components are those of the equations that the network finds likeliest for this table, and the
    plane passes through the best of them. Each of `resolution`² points is decoded and scored, with `y`
    scaled so that the median point scores 1/2. `model` gives the settings, and need not be fitted.
    """
    from skodesr._estimators.plotting import panels
    from skodesr._networks.grapheq.latent import LatentSpace

    check_number("resolution", resolution, 2, whole=True)
    operators, _, rng = model._start()
    inputs, target = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    names = [str(name) for name in getattr(X, "columns", [f"x{i}" for i in range(inputs.shape[1])])]
    network = model._network()
    with numerics():
        table = Table.of(inputs, target.astype(float), np.ones(len(target)), rng)
        columns = informative_columns(table) or [0]
        columns = [columns[i] for i in most_relevant(table.with_columns(columns), MAX_VARIABLES, rng)]
        units = search_scales(table.x[columns]) if model.fit_constants else 1.0
        space = LatentSpace(network, table.with_columns(columns, units), operators, bool(model.fit_constants))
        graphs = space.likeliest(1000)[:2000]
        best = int(np.argmin(space.errors_of(graphs) + 1e-18 * np.arange(len(graphs))))
        points = space.encode(graphs)
        components = PCA(2, svd_solver="full").fit(points)
        reach = 3 * np.sqrt(components.explained_variance_)
        first, second = (np.linspace(-r, r, resolution) for r in reach)
        grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
        errors = space.errors_of(space.decode(points[best] + grid @ components.components_))
        typical = np.median(errors[np.isfinite(errors)]) if np.isfinite(errors).any() else 1.0
        scores = 1 / (1 + errors / max(typical, 1e-6))

    figure, (panel,) = panels(1, 1, (6.4, 5))
    mesh = panel.pcolormesh(first, second, scores.reshape(resolution, -1), vmin=0, vmax=1)
    figure.colorbar(mesh, label="score, 1 / (1 + MSE)")
    panel.plot(0, 0, "*", color="crimson", markersize=12)
    form = to_text(to_sympy(to_equation(graphs[best], columns), names))
    panel.set_title(f"Latent space around {form} (star)", parse_math=False, wrap=True)
    panel.set(xlabel="first principal component", ylabel="second principal component")
    return figure
