"""The steps of `jaxrnn.cells` in float64, from their papers, on the nodes of reference.py."""

import functools

from reference import (
    FUNCTIONS,
    Node,
    absolute,
    concatenate,
    exp,
    layer_norm,
    maximum,
    power,
    sigmoid,
    softplus,
    split,
    take,
    tanh,
)

ONE = Node(1)


def layer_norm_lstm_step(p, x, c, h):
    total = layer_norm(x @ p["kernel"]) * p["input_scale"] + p["bias"]
    i, f, g, o = split(total + layer_norm(h @ p["recurrent_kernel"]) * p["recurrent_scale"], 4)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return c, sigmoid(o) * tanh(layer_norm(c) * p["cell_scale"] + p["cell_bias"])


def layer_norm_gru_step(p, x, h):
    def term(v, matrix, scale, columns):
        return layer_norm(v @ take(p[matrix], 1, columns)) * take(p[scale], 0, columns)

    cut = 2 * h.value.shape[-1]
    gates, last = slice(cut), slice(cut, None)
    of_x = functools.partial(term, x, "kernel", "input_scale")
    of_h = functools.partial(term, h, "recurrent_kernel", "recurrent_scale")
    r, z = split(sigmoid(of_x(gates) + of_h(gates) + take(p["bias"], 0, gates)), 2)
    n = tanh(of_x(last) + take(p["bias"], 0, last) + r * (of_h(last) + p["candidate_bias"]))
    return ((ONE - z) * n + z * h,)


def slstm_step(p, x, c, n, m, h):
    heads = len(p["recurrent_kernel"].value)

    def recurrent(gate):
        blocks = (split(take(p["recurrent_kernel"], 0, head), 4)[gate] for head in range(heads))
        return functools.reduce(concatenate, map(Node.__matmul__, split(h, heads), blocks))

    inputs = split(x @ p["kernel"] + p["bias"], 4)
    i, f, z, o = (a + recurrent(gate) for gate, a in enumerate(inputs))
    log_f = Node(-1) * softplus(Node(-1) * f)
    new_m = maximum(log_f + m, i)
    i, f = exp(i - new_m), exp(log_f + m - new_m)
    c, n = f * c + i * tanh(z), f * absolute(n) + i
    return c, n, new_m, sigmoid(o) * c * power(n, -1)


def indrnn_step(p, x, h):
    return (FUNCTIONS["relu"](x @ p["kernel"] + p["recurrent_weight"] * h + p["bias"]),)


def mgu_step(p, x, h):
    (w_f, w_h), (r_f, r_h), (b_f, b_h) = (
        split(p[name], 2) for name in ("kernel", "recurrent_kernel", "bias")
    )
    f = sigmoid(x @ w_f + h @ r_f + b_f)
    return ((ONE - f) * h + f * tanh(x @ w_h + (f * h) @ r_h + b_h),)


def augru_step(p, x, h):
    x, attention = take(x, -1, slice(-1)), take(x, -1, slice(-1, None))
    a_r, a_u, a_o = split(x @ p["kernel"] + p["bias"], 3)
    r_r, r_u, r_o = split(p["recurrent_kernel"], 3)
    u = (ONE - attention) * sigmoid(a_u + h @ r_u)
    return (u * h + (ONE - u) * tanh(a_o + (sigmoid(a_r + h @ r_r) * h) @ r_o),)
