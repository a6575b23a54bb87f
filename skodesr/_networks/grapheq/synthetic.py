"""Random equations after Lample and Charton (2020), and tables drawn from them. Compiled and seeded."""

import numpy as np
from numpy.random import Generator

from skodesr._compiled import Array, kernel
from skodesr._networks.draws import log_uniform, pick, pick_weighted, sign
from skodesr._networks.grapheq.graphs import (
    DIV,
    KINDS,
    MAX_NODES,
    MAX_VARIABLES,
    MUL,
    NONE,
    OUTPUT,
    SQRT,
    SUB,
    run_graph,
)

_BINARY_WEIGHTS = np.array([10.0, 12, 5, 6, 3])
_UNARY_WEIGHTS = np.array([4.0, 3, 4, 4, 4, 2, 2])
_OPERATOR_COUNTS = np.array([0.3, 1.5, 6, 12, 18, 20, 18, 10, 6, 4, 2])  # how often 0, 1, 2, ... operators
_VARIABLE_COUNTS = np.array([0.0, 24, 30, 26, 12, 8])
_UNARY_WEIGHT = 1.0  # of a unary node against a binary one, among the shapes of trees
_LOG, _EXP, _SIN, _ASIN = (KINDS.index(name) for name in ("log", "exp", "sin", "asin"))


def _count_shapes() -> Array:
    """Entry `[e, n]` counts the ways to fill `e` empty places with `n` operators."""
    counts = np.zeros((2 * MAX_NODES + 3, MAX_NODES))
    counts[1:, 0] = 1.0
    for n in range(1, MAX_NODES):
        for e in range(1, len(counts) - 1):
            counts[e, n] = counts[e - 1, n] + _UNARY_WEIGHT * counts[e, n - 1] + counts[e + 1, n - 1]
    return counts


_SHAPES = _count_shapes()


@kernel
def _draw_prefix(n_operators: int, rng: Generator) -> Array:
    """The kinds of a tree in prefix order, -1 for a leaf. Every shape of tree is equally likely."""
    prefix, at, empty = np.full(2 * n_operators + 1, -1), 0, 1
    for n in range(n_operators, 0, -1):
        weights = np.empty(2 * empty)  # by the leaves to skip, and the arity of the operator after them
        for skipped in range(empty):
            weights[2 * skipped] = _UNARY_WEIGHT * _SHAPES[empty - skipped, n - 1]
            weights[2 * skipped + 1] = _SHAPES[empty - skipped + 1, n - 1]
        skipped, binary = divmod(pick_weighted(weights, rng), 2)
        prefix[at + skipped] = (
            pick_weighted(_BINARY_WEIGHTS, rng) if binary else SQRT + pick_weighted(_UNARY_WEIGHTS, rng)
        )
        at, empty = at + skipped + 1, empty - skipped + binary
    return prefix[: at + empty]


@kernel
def _to_graph(prefix: Array, leaves: Array) -> Array:
    """The graph in one canonical order, with equal parts merged. All `NONE` if a step cancels itself."""
    graph, n = np.full((MAX_NODES, 3), NONE), len(prefix)
    children, keys, stack, top = np.full((n, 2), -1), np.empty(n, np.int64), np.empty(2 * n + 1, np.int64), 0
    # A key orders subtrees by size first, and is equal for equal subtrees.
    for i in range(n - 1, -1, -1):
        kind, keys[i] = prefix[i], MAX_VARIABLES - leaves[i]
        if kind >= 0:
            for side in range(2 if kind < SQRT else 1):
                top -= 1
                children[i, side] = stack[top]
            if kind <= MUL and keys[children[i, 0]] < keys[children[i, 1]]:
                children[i, 0], children[i, 1] = children[i, 1], children[i, 0]
            a, b = keys[children[i, 0]], keys[children[i, 1]] if kind < SQRT else 0
            below = prefix[children[i, 0]]
            undone = (kind, below) in ((_LOG, _EXP), (_EXP, _LOG), (_SIN, _ASIN), (_ASIN, _SIN))
            if undone or (a == b and (kind == SUB or kind == DIV)):
                return graph
            digest = (a % 2147483647 * 1000003 + b % 2147483647 * 7919 + 1) % 4294967291
            keys[i] = ((a >> 40) + (b >> 40) + 1) << 40 | kind << 32 | digest
        stack[top] = i
        top += 1
    places, node_keys, used = np.full(n, -1), np.zeros(MAX_NODES, np.int64), 0
    stack[0], top = 0, 1
    while top:  # children first; of two, the larger first, so that it is finished before the other begins
        i = stack[top - 1]
        a, b = children[i, 0], children[i, 1]
        waiting = b if b >= 0 and places[b] < 0 and (places[a] >= 0 or keys[b] > keys[a]) else a
        if prefix[i] >= 0 and places[waiting] < 0:
            stack[top] = waiting
            top += 1
            continue
        top -= 1
        places[i] = leaves[i] if prefix[i] < 0 else MAX_VARIABLES + used
        for k in range(used):
            if node_keys[k] == keys[i]:
                places[i] = MAX_VARIABLES + k
        if places[i] == MAX_VARIABLES + used:
            graph[used, 0], graph[used, 1], graph[used, 2] = (
                prefix[i],
                places[a],
                places[b] if b >= 0 else NONE,
            )
            node_keys[used] = keys[i]
            used += 1
    graph[used, 0], graph[used, 1] = OUTPUT, places[0]
    return graph


@kernel
def draw_graph(n_variables: int, rng: Generator) -> Array:
    """A random equation that holds every one of its variables; one in ten may leave some idle."""
    needed = n_variables if rng.random() < 0.9 else 1
    while True:
        prefix = _draw_prefix(pick_weighted(_OPERATOR_COUNTS, rng), rng)
        leaves, seen = np.zeros(len(prefix), np.int64), np.zeros(n_variables, np.int64)
        for _ in range(4):
            seen.fill(0)
            for i in range(len(prefix)):
                if prefix[i] < 0:
                    leaves[i] = pick(n_variables, rng)
                    seen[leaves[i]] = 1
            if seen.sum() >= needed:
                graph = _to_graph(prefix, leaves)
                if graph[0, 0] != NONE:
                    return graph
                break


@kernel
def _draw_inputs(values: Array, n_variables: int, rng: Generator) -> None:
    """Uniform in a box: within the unit interval, positive, around zero, or of any size."""
    style, size, shared = rng.random(), log_uniform(1.0, 8.0, rng), rng.random()
    for i in range(n_variables):
        if style < 0.55:
            low, high = 0.2 * shared, 1.0
        elif style < 0.75:
            low, high = shared + 0.2 * rng.random(), 1.5 + size * (0.6 + 0.4 * rng.random())
        elif style < 0.9:
            low, high = -size * 0.6, size * 0.6
        else:
            high = log_uniform(0.3, 30.0, rng)
            low = high * (rng.random() - 0.3) * 0.7
        for j in range(values.shape[1]):
            values[i, j] = low + (high - low) * rng.random()


@kernel
def draw_table(n_rows: int, share: float, rng: Generator) -> tuple[Array, Array, Array]:
    """A graph, inputs `(variables, rows)` and targets. That `share` have constants, and some of those noise."""
    n_variables, values = pick_weighted(_VARIABLE_COUNTS, rng), np.zeros((NONE + 1, n_rows))
    with_constants, factors = rng.random() < share, np.ones(MAX_NODES)
    _draw_inputs(values, n_variables, rng)
    while True:
        graph = draw_graph(n_variables, rng)
        for k in range(MAX_NODES if with_constants else 0):
            factors[k] = log_uniform(0.3, 3.0, rng) if rng.random() < 0.4 else 1.0
        y = values[run_graph(graph, factors, values)].copy()
        spread = y.std()
        if 1e-6 < spread < 1e6:
            break
    if with_constants:
        factor = log_uniform(0.1, 10.0, rng) * (sign(rng) if rng.random() < 0.4 else 1.0)
        offset = 2 * spread * rng.normal() if rng.random() < 0.3 else 0.0
        noise = spread * log_uniform(1e-3, 0.1, rng) if rng.random() < 0.6 else 0.0
        for j in range(n_rows):
            y[j] = factor * (y[j] + offset + noise * rng.normal())
    return graph, values[:n_variables].copy(), y
