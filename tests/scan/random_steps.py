"""Composes random steps from the operations that the engine supports.

A step is a list of *moves*, each of which makes a value [..., width] from earlier ones.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

UNARY = [
    *(jnp.tanh, nn.sigmoid, nn.gelu, nn.silu, nn.softplus, nn.elu, nn.log_sigmoid, nn.soft_sign),
    *(nn.mish, nn.squareplus, jnp.sin, jnp.cos, jnp.arctan, jnp.arcsinh, jax.scipy.special.erf),
    *(jnp.negative, lax.stop_gradient, nn.softmax, nn.log_softmax),
    lambda x: nn.gelu(x, approximate=False),
    lambda x: jnp.log1p(x * x),
    lambda x: jnp.expm1(-(x**2)),
    lambda x: jnp.sqrt(1 + x**2) ** 0.7,
    lambda x: (2 + jnp.cos(x)) ** -3,
    lambda x: nn.standardize(x, epsilon=0.1),
    lambda x: x / jnp.sqrt(1 + (x * x).sum(-1, keepdims=True)),
    lambda x: x - nn.logsumexp(x, -1, keepdims=True),
    lambda x: x.mean(-1, keepdims=True),
    lambda x: jnp.cumsum(x, -1) / x.shape[-1],
    lambda x: lax.cumsum(x, x.ndim - 1, reverse=True) / x.shape[-1],
    lambda x: x[..., ::-1],
    lambda x: x[..., ::2],
    lambda x: jnp.roll(x, 1, -1),
    lambda x: jnp.tile(x, 2),
    lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)], constant_values=0.5),
    lambda x: jnp.stack([x, 2 * x], -1).reshape(*x.shape[:-1], -1),
    lambda x: (x[..., :, None] * x[..., None, :3]).mean(-2),
]
# Rounding can take these to the other side of a kink or a step, so they are for float64.
KINKED = [
    *(nn.relu, nn.leaky_relu, nn.hard_sigmoid, nn.hard_tanh, nn.relu6, jnp.abs),
    lambda x: jnp.clip(x, -0.4321, 0.6789),
    lambda x: x - x.max(-1, keepdims=True),
    lambda x: x + jnp.floor(3.21 * x + 0.123) / 7,
    lambda x: x * (x > 0.0123).sum(-1, keepdims=True) / x.shape[-1],
    lambda x: jnp.where(jnp.isfinite(x) & ~(x < -0.321), x, 0.25),
]
BINARY = [
    *(jnp.add, jnp.subtract, jnp.multiply, jnp.logaddexp),
    lambda a, b: a / (2 + jnp.sin(b)),
    lambda a, b: nn.sigmoid(a) * b + (1 - nn.sigmoid(a)) * a,
    lambda a, b: jnp.concatenate([a, b], -1),
    lambda a, b: a * jnp.tanh(jnp.einsum("...i,...i->...", a, b))[..., None],
]


class Step:
    """Draws its moves anew at each call, from the same seed, and makes parameters as it goes."""

    def __init__(self, seed, dtype, sizes, mixes_rows):
        self.seed, self.dtype, self.sizes, self.mixes_rows = seed, dtype, sizes, mixes_rows
        self.initial = {}

    def __call__(self, params, carry, inputs):
        self.rng, self.params, self.made = np.random.default_rng(self.seed), params, 0
        (states, count), (x, done, own) = carry, inputs
        values = [
            x,
            own,
            *(jnp.where(done[..., None], 0, s) if self.chance(0.3) else s for s in states),
        ]
        for _ in range(self.rng.integers(2, 9)):
            values.append(self.move(values, count))
        new = [jnp.tanh(self.fit(self.pick(values[-3:]), s.shape[-1]) + s / 2) for s in states]
        if self.mixes_rows:
            new[0] = self.mix(self.dense(new[0], new[0].shape[-1]))
        if self.chance(0.2):
            new[-1] = self.fit(states[0], states[-1].shape[-1]) if len(new) > 1 else new[-1]
        return (new, count + 1), (self.pick(values), new[0], done | (count == 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def parameter(self, *shape, fan_in=2):
        self.made += 1
        if self.params is None:
            drawn = np.random.default_rng([self.seed, self.made]).normal(size=shape)
            self.initial[self.made] = (drawn / np.sqrt(fan_in)).astype(self.dtype)
        return (self.initial if self.params is None else self.params)[self.made]

    def dense(self, x, width):
        depth, kind = x.shape[-1], self.rng.integers(5)
        if kind == 0:
            return x @ self.parameter(width, depth, fan_in=depth).T
        if kind == 1:
            weights = self.parameter(width, depth, fan_in=depth)
            return jnp.moveaxis(jnp.tensordot(weights, x, (1, -1)), 0, -1)
        if kind == 2 and depth % 2 == width % 2 == 0:
            blocks = self.parameter(2, depth // 2, width // 2, fan_in=depth)
            heads = jnp.einsum("...hi,hij->...hj", x.reshape(*x.shape[:-1], 2, -1), blocks)
            return heads.reshape(*x.shape[:-1], width)
        if kind == 3 and width > 1:
            parts = [self.parameter(depth, n, fan_in=depth) for n in (1, width - 1)]
            return x @ jnp.concatenate(parts, 1)
        bias = jnp.expand_dims(self.parameter(width), range(x.ndim - 1))
        return x @ self.parameter(depth, width, fan_in=depth) + bias

    def fit(self, x, width):
        if x.shape[-1] == width and self.chance(0.6):
            return x
        if x.shape[-1] > width and self.chance(0.5):
            first = self.rng.integers(x.shape[-1] - width + 1)
            return x[..., first : first + width]
        return self.dense(x, width)

    def move(self, values, count):
        x, kind = self.pick(values), self.rng.integers(10)
        if kind < 2 or x.shape[-1] > 80:
            return self.dense(x, self.pick(self.sizes))
        if kind < 6:
            return self.pick(UNARY + KINKED if self.dtype == np.float64 else UNARY)(x)
        if kind == 6:
            return jnp.where(count % 2 == 0, x, x * self.parameter() / (1 + count.astype(x.dtype)))
        return self.pick(BINARY)(x, self.fit(self.pick(values), x.shape[-1]))

    def mix(self, h):
        rows = h.shape[0]
        mixers = [
            lambda: h - h.mean(0, keepdims=True) / 2,
            lambda: jnp.tensordot(self.parameter(rows, rows, fan_in=rows), h, 1),
            lambda: h + jnp.roll(h, 1, 0) / 2,
            lambda: h[::-1],
            lambda: nn.softmax(h, 0),
            lambda: h.T if h.shape == h.T.shape else h[::-1],
        ]
        return self.pick(mixers)()


def draw(seed, dtype, mixes_rows=False):
    """A function that scans a random step, and its arguments. The first holds all the floats."""
    rng = np.random.default_rng([seed, 0])
    # Often all alike, so that no size says which axis is which.
    sizes = [int(rng.choice([2, 3, 4, 8, 16]))] if rng.random() < 0.5 else [1, 2, 5, 6, 16, 17, 34]

    def size(least=1):
        return max(int(rng.choice(sizes)), least)

    batch = tuple(size(2) for _ in range(rng.integers(mixes_rows, 3)))
    length, reverse = min(size(), 8), rng.random() < 0.3
    step = Step(seed, dtype, sizes, mixes_rows)
    shapes = [(*batch, size(2 if mixes_rows else 1)) for _ in range(rng.integers(1, 4))]
    states = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    xs, own = (rng.normal(size=(*first, *batch, size())).astype(dtype) for first in ([length], []))
    done = rng.random((length, *batch)) < 0.3
    jax.eval_shape(lambda: step(None, (states, jnp.int32(0)), (xs[0], done[0], own)))

    def scan(params, states, own, xs, done):
        def body(carry, inputs):
            return step(params, carry, (*inputs, own))

        return lax.scan(body, (states, jnp.int32(0)), (xs, done), reverse=reverse)

    style = rng.integers(4) if batch and not mixes_rows else 0
    params = step.initial
    if style == 1:  # A step for one row.
        run = jax.vmap(scan, (None, 0, 0, 1, 1))
    elif style == 2 and params:  # Weights for each member of the first axis.
        params = {
            k: np.stack([p * (1 - i / 40) for i in range(batch[0])]) for k, p in params.items()
        }
        run = jax.vmap(scan, (0, 0, 0, 1, 1))
    else:
        run = scan
    return lambda floats, done: run(*floats, done), ((params, states, own, xs), done)
