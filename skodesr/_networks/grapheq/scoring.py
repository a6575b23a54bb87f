"""The error of many graphs on one table, compiled."""

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._fitting.regression import solve_linear
from skodesr._networks.grapheq.graphs import ADD, MAX_NODES, MAX_VARIABLES, NONE, SUB, run_graph


@kernel
def graph_errors(graphs: Array, x: Array, y: Array, weights: Array, fit_constants: bool) -> Array:
    """Weighted mean squared errors, infinite where a graph is undefined.

    With `fit_constants`, each term of the outermost sum gets its best coefficient, and the sum an offset.
    """
    values, ones, errors = np.zeros((NONE + 1, len(y))), np.ones(MAX_NODES), np.empty(len(graphs))
    roots = np.sqrt(weights / weights.sum())
    target, columns, is_term = roots * y, np.empty((NONE + 2, len(y))), np.zeros(NONE + 1, np.bool_)
    for j in range(len(y)):
        columns[0, j] = roots[j]
        for i in range(len(x)):
            values[i, j] = x[i, j]
    for g, graph in enumerate(graphs):
        result, count = run_graph(graph, ones, values), 1
        if fit_constants:
            is_term.fill(False)
            is_term[result] = True
            for place in range(result, -1, -1):
                node = graph[max(place - MAX_VARIABLES, 0)]
                if is_term[place] and place >= MAX_VARIABLES and (node[0] == ADD or node[0] == SUB):
                    is_term[node[1]] = is_term[node[2]] = True
                elif is_term[place]:
                    for j in range(len(y)):
                        columns[count, j] = roots[j] * values[place, j]
                    count += 1
        defined = np.isfinite(values[result].sum())
        if defined and fit_constants:
            error = (solve_linear(columns[:count], count, count, target)[1] ** 2).sum()
        else:
            error = ((target - roots * values[result]) ** 2).sum()
        errors[g] = error if np.isfinite(error) else np.inf
    return errors
