"""Every layer in float64 NumPy, from the documented formulas: the yardstick of the tests.

It shares no arithmetic with jaxrnn or JAX. Gradients come from a small reverse-mode tape, so no
cell's backward step is written by hand here. Layers are only read for their weights and options.
`Dense` is treated as a layer whose carry is `None`.
"""

import collections
import itertools

import jax
import numpy as np

import jaxrnn

Patch = collections.namedtuple("Patch", "index value")
"""A gradient that is zero outside `index`."""


class Node:
    """A value, and for each input the function that pulls a gradient back to it."""

    _clock = itertools.count()

    def __init__(self, value, *pullbacks):
        self.value = np.asarray(value).astype(np.float64, copy=False)
        self.pullbacks = pullbacks
        self.born = next(self._clock)

    def __add__(self, other):
        return Node(self.value + other.value, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other):
        a, b = self.value, other.value
        return Node(a * b, (self, lambda g: g * b), (other, lambda g: g * a))

    def __matmul__(self, matrix):
        a, b = self.value.reshape(-1, len(matrix.value)), matrix.value
        return Node(
            (a @ b).reshape(*self.value.shape[:-1], b.shape[1]),
            (self, lambda g: g @ b.T),
            (matrix, lambda g: a.T @ g.reshape(-1, b.shape[1])),
        )


def split(node, count):
    """Equal pieces along the last axis."""
    size = node.value.shape[-1] // count
    return [take(node, -1, slice(i * size, (i + 1) * size)) for i in range(count)]


def take(node, axis, index):
    """Indexes one axis. Its gradient is a `Patch`, so that T steps do not cost T whole arrays."""
    index = (slice(None),) * (axis % node.value.ndim) + (index,)
    return Node(node.value[index], (node, lambda g: Patch(index, g)))


def stack(nodes, axis, shape):
    """Stacks nodes of `shape`; there may be none."""
    whole = np.array([node.value for node in nodes]).reshape(len(nodes), *shape)
    pullbacks = ((node, lambda g, i=i: g.take(i, axis)) for i, node in enumerate(nodes))
    return Node(np.moveaxis(whole, 0, axis), *pullbacks)


def concatenate(a, b):
    cut = a.value.shape[-1]
    joined = np.concatenate([a.value, b.value], -1)
    return Node(joined, (a, lambda g: g[..., :cut]), (b, lambda g: g[..., cut:]))


def where(rows, a, b):
    rows = rows[..., None]
    return Node(
        np.where(rows, a.value, b.value),
        (a, lambda g: np.where(rows, g, 0)),
        (b, lambda g: np.where(rows, 0, g)),
    )


def tanh(node):
    y = np.tanh(node.value)
    return Node(y, (node, lambda g: g * (1 - y * y)))


def sigmoid(node):
    y = np.exp(-np.logaddexp(0, -node.value))
    return Node(y, (node, lambda g: g * y * (1 - y)))


def activate(layer, node):
    if layer.activation == "relu":
        return node * Node(np.where(node.value > 0, 1, layer.negative_slope))
    return {"tanh": tanh, "sigmoid": sigmoid, "identity": lambda v: v}[layer.activation](node)


def _summed_to(shape, g):
    """Undoes broadcasting."""
    g = g.sum(tuple(range(g.ndim - len(shape)))) if g.ndim > len(shape) else g
    stretched = tuple(i for i, size in enumerate(shape) if size != g.shape[i])
    return g.sum(stretched, keepdims=True) if stretched else g


def backpropagate(seeds):
    """From pairs of an output and its gradient to the gradients of the inputs, by node."""
    root = Node(0, *((node, lambda _, g=g: Node(g).value) for node, g in seeds))
    reached, frontier = {root}, [root]
    while frontier:
        fresh = {parent for parent, _ in frontier.pop().pullbacks} - reached
        reached |= fresh
        frontier += fresh
    gradients = {root: None}
    for node in sorted(reached, key=lambda node: -node.born):
        g = gradients.pop(node) if node.pullbacks else None
        for parent, pull in node.pullbacks:
            if parent not in gradients:
                gradients[parent] = np.zeros(parent.value.shape)
            if isinstance(part := pull(g), Patch):
                gradients[parent][part.index] += part.value
            else:
                gradients[parent] += _summed_to(parent.value.shape, part)
    return gradients


ZERO = Node(0)


def _input_term(layer, x):
    return x @ layer.kernel + (layer.bias or ZERO)


def _lstm_step(layer, x, c, h):
    i, f, g, o = split(_input_term(layer, x) + h @ layer.recurrent_kernel, 4)
    p_i, p_f, p_o = (take(layer.peephole, 0, n) if layer.peephole else ZERO for n in range(3))
    c = sigmoid(f + p_f * c) * c + sigmoid(i + p_i * c) * tanh(g)
    h = sigmoid(o + p_o * c) * tanh(c)
    return c, h @ layer.projection if layer.projection else h


def _gru_step(layer, x, h):
    a_r, a_z, a_n = split(_input_term(layer, x), 3)
    r_r, r_z, r_n = split(layer.recurrent_kernel, 3)
    r, z = sigmoid(a_r + h @ r_r), sigmoid(a_z + h @ r_z)
    if layer.reset_after:
        n = tanh(a_n + r * (h @ r_n + (layer.candidate_bias or ZERO)))
    else:
        n = tanh(a_n + (r * h) @ r_n)
    return ((Node(1) + Node(-1) * z) * n + z * h,)


def _simple_step(layer, x, h):
    return (activate(layer, _input_term(layer, x) + h @ layer.recurrent_kernel),)


STEPS = {jaxrnn.LSTM: _lstm_step, jaxrnn.GRU: _gru_step, jaxrnn.SimpleRNN: _simple_step}


def _run_cell(layer, xs, carry, batch, runs, resets, reverse):
    rows, columns = layer.recurrent_kernel.value.shape
    is_lstm = isinstance(layer, jaxrnn.LSTM)
    sizes, given = ((columns // 4, rows), carry or (None, None)) if is_lstm else ((rows,), (carry,))
    state = [Node(np.zeros((*batch, n))) + (p or ZERO) for n, p in zip(sizes, given, strict=True)]
    ys = [None] * len(xs)
    for t in reversed(range(len(xs))) if reverse else range(len(xs)):
        if not reverse:
            state = [where(resets[t], ZERO, part) for part in state]
        new = STEPS[type(layer)](layer, where(runs[t], xs[t], ZERO), *state)
        state = [where(runs[t], a, b) for a, b in zip(new, state, strict=True)]
        ys[t] = where(runs[t], new[-1], ZERO)
        if reverse:
            state = [where(resets[t], ZERO, part) for part in state]
    return tuple(state) if is_lstm else state[0], ys


def _run(layer, xs, carry, batch, runs, resets, reverse):
    """Runs any recurrent layer over a list of steps."""
    steps = batch, runs, resets
    if isinstance(layer, jaxrnn.Reversed):
        return _run(layer.layer, xs, carry, *steps, not reverse)
    if isinstance(layer, jaxrnn.Stack):
        carries = list(carry or [None] * len(layer.layers))
        for i, child in enumerate(layer.layers):
            carries[i], xs = _run(child, xs, carries[i], *steps, reverse)
        return tuple(carries), xs
    if isinstance(layer, jaxrnn.Bidirectional):
        first, second = carry or (None, None)
        first, forward = _run(layer.forward, xs, first, *steps, reverse)
        second, backward = _run(layer.backward, xs, second, *steps, not reverse)
        merge = concatenate if layer.merge == "concat" else Node.__add__
        return (first, second), list(map(merge, forward, backward))
    return _run_cell(layer, xs, carry, *steps, reverse)


def _sequence(
    layer, x, carry, size, *, lengths=None, mask=None, resets=None, reverse=False, time_major=False
):
    """A whole call on nodes. `size` is the number of features in y."""
    axis = 0 if time_major else x.value.ndim - 2
    count, *batch, _ = np.moveaxis(x.value, axis, 0).shape

    def by_step(flags, default):
        flags = np.full(x.value.shape[:-1], default) if flags is None else np.asarray(flags, bool)
        return np.moveaxis(flags, axis, 0)

    time = np.arange(count).reshape(count, *[1] * len(batch))
    within = time < (count if lengths is None else np.asarray(lengths))
    runs, resets = by_step(mask, True) & within, by_step(resets, False) & within
    xs = [take(x, axis, t) for t in range(count)]
    carry, ys = _run(layer, xs, carry, tuple(batch), runs, resets, reverse)
    return carry, stack(ys, axis, (*batch, size))


def _trace(layer, x, carry, options):
    """The inputs and the outputs of a call, as trees of nodes."""
    size = layer.output_size
    inputs = layer, x, carry = jax.tree.map(Node, (layer, np.asarray(x), carry))
    if isinstance(layer, jaxrnn.Dense):
        return inputs, (None, activate(layer, _input_term(layer, x)))
    return inputs, _sequence(layer, x, carry, size, **options)


def _values(nodes):
    return jax.tree.map(lambda node: node.value, nodes)


def run(layer, x, carry=None, **options):
    """`(carry, y)`. The options are `lengths`, `mask`, `resets`, `reverse` and `time_major`."""
    return _values(_trace(layer, x, carry, options)[1])


def values_and_gradients(layer, x, carry, cotangents, **options):
    """`(carry, y)`, and the gradients `(layer, x, carry)` for the `cotangents` of `(carry, y)`."""
    inputs, outputs = _trace(layer, x, carry, options)
    found = backpropagate(zip(jax.tree.leaves(outputs), jax.tree.leaves(cotangents), strict=True))
    gradients = jax.tree.map(lambda node: found.get(node, np.zeros(node.value.shape)), inputs)
    return {"values": _values(outputs), "gradients": gradients}
