"""Steps that feed back or draw random numbers, written in plain JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from benchmarks.scans.steps import MODELS, gru_with_norm, gru_with_reset, lstm, normalize

Shapes = dict[str, tuple[int, ...]]

TOKENS = 100
EMBEDDING = 64
HEADS = 4
CLASSES = 16


def decode(p: Any, first: jax.Array, key: jax.Array | None, steps: int) -> jax.Array:
    """Greedy without a key. A row that has given token 0 is finished."""

    def step(carry: Any, _: None) -> Any:
        state, token, finished, key = carry
        state, h = lstm(p, state, p["table"][token], finished)
        logits = h @ p["head"]
        if key is None:
            token = logits.argmax(-1)
        else:
            key, draw = jax.random.split(key)
            token = jax.random.categorical(draw, logits)
        token = jnp.where(finished, 0, token)
        return (state, token, finished | (token == 0), key), token

    zeros = jnp.zeros((len(first), len(p["R"])), p["R"].dtype)
    return jax.lax.scan(step, ((zeros, zeros), first, first == 0, key), length=steps)[1]


def decoder_weights(units: int) -> Shapes:
    own = {"table": (TOKENS, EMBEDDING), "head": (units, TOKENS)}
    return MODELS["LSTM"].weights(EMBEDDING, units) | own


def attention_decoder(p: Any, x: jax.Array, key: jax.Array) -> jax.Array:
    """Additive attention over a memory that each row owns, here a projection of x itself."""
    memory = jnp.moveaxis(x, 0, 1) @ p["encoder"]
    keys, visible = memory @ p["key"], jax.random.bernoulli(key, 0.9, memory.shape[:2])

    def step(state: Any, x: jax.Array) -> Any:
        scores = jnp.tanh(keys + (state[1] @ p["query"])[:, None]) @ p["score"]
        weights = jax.nn.softmax(jnp.where(visible, scores, -1e9))
        context = jnp.einsum("ns,nsk->nk", weights, memory)
        return lstm(p, state, jnp.concatenate([x, context], -1), visible)

    return jax.lax.scan(step, (jnp.zeros_like(memory[:, 0]),) * 2, x)[1]


def state_space(p: Any, x: jax.Array, key: jax.Array) -> jax.Array:
    """A deterministic state, and categorical latents with straight-through samples."""

    def step(carry: Any, inputs: Any) -> Any:
        (h, z), (x, key) = carry, inputs
        _, h = gru_with_norm(p, (h,), jax.nn.silu(normalize(z @ p["latent"])), x)
        hidden = jax.nn.silu(normalize(jnp.concatenate([h, x], -1) @ p["observe"]))
        logits = (hidden @ p["logits"]).reshape(len(h), -1, CLASSES)
        sample = jax.nn.one_hot(jax.random.categorical(key, logits), CLASSES, dtype=h.dtype)
        probabilities = jax.nn.softmax(logits)
        z = (sample + probabilities - jax.lax.stop_gradient(probabilities)).reshape(len(h), -1)
        return (h, z), jnp.concatenate([h, z], -1)

    zeros = [jnp.zeros((x.shape[1], size), x.dtype) for size in p["logits"].shape]
    return jax.lax.scan(step, tuple(zeros), (x, jax.random.split(key, len(x))))[1]


def mlstm(p: Any, x: jax.Array, key: jax.Array) -> jax.Array:
    """Each head's state is a matrix, which gains an outer product at each step."""
    rows, size = x.shape[1], p["q"].shape[1] // HEADS

    def step(carry: Any, x: jax.Array) -> Any:
        c, n, m = carry
        q, k, v = ((x @ p[name]).reshape(rows, HEADS, size) for name in "qkv")
        i, decayed = x @ p["i"], jax.nn.log_sigmoid(x @ p["f"]) + m
        m = jnp.maximum(i, decayed)
        i, f, k = jnp.exp(i - m)[..., None], jnp.exp(decayed - m)[..., None], k * size**-0.5
        c = f[..., None] * c + jnp.einsum("nhi,nhj->nhij", i * v, k)
        n = f * n + i * k
        scale = jnp.maximum(jnp.abs((n * q).sum(-1)), 1)[..., None]
        h = (jnp.einsum("nhij,nhj->nhi", c, q) / scale).reshape(rows, -1)
        return (c, n, m), sigmoid(x @ p["o"]) * h

    carry = tuple(jnp.zeros((rows, HEADS, *[size] * rank), x.dtype) for rank in (2, 1, 0))
    return jax.lax.scan(step, carry, x)[1]


def gru_with_dropout(p: Any, x: jax.Array, key: jax.Array) -> jax.Array:
    def step(carry: Any, x: jax.Array) -> Any:
        key, draw = jax.random.split(carry[1])
        h = jnp.where(jax.random.bernoulli(draw, 0.9, carry[0].shape), carry[0] / 0.9, 0)
        _, h = gru_with_reset(p, (h,), x, jnp.zeros(len(h), bool))
        return (h, key), h

    return jax.lax.scan(step, (jnp.zeros((x.shape[1], len(p["bh"])), x.dtype), key), x)[1]


class Loop(NamedTuple):
    forward: Callable[..., jax.Array]
    """`(params, x, key) -> y`, with x of shape [T, N, C]."""
    weights: Callable[[int, int], Shapes]


def _attention_weights(c: int, k: int) -> Shapes:
    own = {"encoder": (c, k), "key": (k, k), "query": (k, k), "score": (k,)}
    return MODELS["LSTM"].weights(c + k, k) | own


def _state_space_weights(c: int, k: int) -> Shapes:
    latents = CLASSES * CLASSES
    own = {"latent": (latents, k), "observe": (k + c, k), "logits": (k, latents)}
    return MODELS["GRU with a norm"].weights(k, k) | own


def _mlstm_weights(c: int, k: int) -> Shapes:
    return dict.fromkeys("qkvo", (c, k)) | dict.fromkeys("if", (c, HEADS))


LOOPS = {
    "Attention decoder": Loop(attention_decoder, _attention_weights),
    "State-space step with sampling": Loop(state_space, _state_space_weights),
    "mLSTM": Loop(mlstm, _mlstm_weights),
    "GRU with dropout on its state": Loop(gru_with_dropout, MODELS["GRU with a reset"].weights),
}
