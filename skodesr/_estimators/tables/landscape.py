"""The score over a plane of the latent space, as in figure 4 of the Graph-Eq paper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_X_y

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number
from skodesr._data.tables import Table, informative_columns, most_relevant, search_scales
from skodesr._estimators.shared_text import with_estimator_text
from skodesr._estimators.tables.columns import numbered_columns
from skodesr._estimators.tables.estimator import GraphEqRegressor
from skodesr._expressions.symbolic import to_sympy, to_text
from skodesr._networks.grapheq.graphs import MAX_VARIABLES, to_equation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skodesr._networks.grapheq.latent import LatentSpace

# The principal components are those of at most this many graphs, from a beam search of this width.
_MOST_GRAPHS = 2000
_BEAM_WIDTH = 1000
# The plane reaches this many standard deviations along each component.
_REACH = 3


class _Plane(NamedTuple):
    """A grid of scores around the best graph."""

    best_graph: Any
    first: Array  # The places along the first principal component.
    second: Array  # The places along the second.
    scores: Array  # The score at each point, as (second, first).


@with_estimator_text
def plot_latent_landscape(model: GraphEqRegressor, X: Any, y: Any, *, resolution: int = 60) -> Figure:
    """Plot how well the formulas in a plane of the network's latent space fit a table.

    This reproduces figure 4 of the Graph-Eq paper. The plane is spanned by the first two principal components of the
    formulas that the network finds most likely for the table, and passes through the formula among them that fits
    best. Each point of a grid is decoded into a formula, and is coloured by the score 1 / (1 + MSE). The mean squared
    errors are scaled so that the median point scores 1/2.

    Parameters
    ----------
    model : GraphEqRegressor
        The estimator whose network and settings to use. It does not need to be fitted.
    X : array-like or DataFrame of shape (n_samples, n_features)
        The input columns.
    y : array-like of shape (n_samples,)
        The target.
    resolution : int, default=60
        The number of grid points along each axis.

    Returns
    -------
    {figure}
    """
    from skodesr._networks.grapheq.latent import LatentSpace

    check_number("resolution", resolution, 2, whole=True)
    operators, _, rng = model._start()
    inputs, target = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    labels = getattr(X, "columns", numbered_columns(inputs.shape[1]))
    network = model._network()
    with numerics():
        table = Table.of(inputs, target.astype(float), np.ones(len(target)), rng)
        informative = informative_columns(table) or [0]
        relevant = most_relevant(table.with_columns(informative), MAX_VARIABLES, rng)
        columns = [informative[i] for i in relevant]
        units = search_scales(table.x[columns]) if model.fit_constants else 1.0
        space = LatentSpace(network, table.with_columns(columns, units), operators, bool(model.fit_constants))
        plane = _scored_plane(space, resolution)
    best = to_sympy(to_equation(plane.best_graph, columns), [str(label) for label in labels])
    return _draw(plane, to_text(best))


def _scored_plane(space: LatentSpace, resolution: int) -> _Plane:
    graphs = space.likeliest(_BEAM_WIDTH)[:_MOST_GRAPHS]
    # Of graphs that fit equally well, the likeliest wins.
    tie_breaks = 1e-18 * np.arange(len(graphs))
    best = int(np.argmin(space.errors_of(graphs) + tie_breaks))
    points = space.encode(graphs)
    from sklearn.decomposition import PCA  # It is slow to import.

    pca = PCA(2, svd_solver="full").fit(points)

    reaches = _REACH * np.sqrt(pca.explained_variance_)
    first, second = [np.linspace(-reach, reach, resolution) for reach in reaches]
    grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
    decoded = space.decode(points[best] + grid @ pca.components_)
    errors = space.errors_of(decoded)

    finite_errors = errors[np.isfinite(errors)]
    typical = np.median(finite_errors) if len(finite_errors) else 1.0
    scores = 1 / (1 + errors / max(typical, 1e-6))
    return _Plane(graphs[best], first, second, scores.reshape(resolution, -1))


def _draw(plane: _Plane, form: str) -> Figure:
    from skodesr._estimators.plotting import panels

    figure, (panel,) = panels(1, 1, (6.4, 5))
    mesh = panel.pcolormesh(plane.first, plane.second, plane.scores, vmin=0, vmax=1)
    figure.colorbar(mesh, label="score, 1 / (1 + MSE)")
    panel.plot(0, 0, "*", color="crimson", markersize=12)
    panel.set_title(f"Latent space around {form} (star)", parse_math=False, wrap=True)
    panel.set(xlabel="first principal component", ylabel="second principal component")
    return figure
