"""Seeded random problems against the float64 reference, in values and all gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from support import CELLS, DENSES, assert_matches_reference, random_inputs, random_layer

import jaxrnn

# Every example compiles, so there are few and they are not shrunk. Each draws its shapes and
# options from a seed, which spreads even a few examples well, and tries several sets of controls.
seeded = settings(
    max_examples=3, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
)
seeds = st.integers(0, 2**32 - 1)
both_implementations = pytest.mark.parametrize("implementation", ["ffi", "xla"])


@pytest.fixture(autouse=True)
def quick_compilation():
    """These programs are tiny and run a few times: optimising them would take most of the time."""
    flag = "jax_disable_most_optimizations"
    before = jax.config.read(flag)
    jax.config.update(flag, True)
    yield
    jax.config.update(flag, before)


def generator(seed, *labels):
    return np.random.default_rng([seed, *"".join(labels).encode()])


def draw_layout(rng):
    batch = [(), (int(rng.integers(1, 20)),), tuple(map(int, rng.integers(1, 5, 2)))]
    return batch[rng.choice(3, p=[0.15, 0.6, 0.25])], int(rng.integers(1, 9)), rng.random() < 0.5


def check_random_calls(rng, layer, implementation, tol=None, prepare=lambda tree: tree):
    batch, steps, time_major = draw_layout(rng)
    x, carry, cotangents = prepare(random_inputs(layer, batch, steps, rng, time_major=time_major))
    carry = carry if rng.random() < 0.7 else None
    used = [name for name in ("lengths", "mask", "resets") if rng.random() < 0.6]
    static = {"reverse": rng.random() < 0.5, "time_major": time_major}
    for _ in range(6 if used else 1):
        controls = {
            "lengths": rng.integers(-1, steps + 3, batch),
            "mask": rng.random(x.shape[:-1]) < rng.choice([0.3, 0.7, 0.95]),
            "resets": rng.random(x.shape[:-1]) < rng.choice([0.05, 0.3]),
        }
        options = static | {name: controls[name] for name in used}
        assert_matches_reference(layer, x, carry, cotangents, tol, implementation, **options)


def draw_cell(rng, name, input_size, dtype):
    hidden_size, use_bias = int(rng.integers(2, 40)), rng.random() < 0.7
    return random_layer(name, input_size, hidden_size, dtype, rng, use_bias=use_bias)


@both_implementations
@pytest.mark.parametrize("name", CELLS)
@seeded
@given(seed=seeds)
def test_cell_matches_reference(name, implementation, seed):
    rng = generator(seed, name, implementation)
    # Rounding can flip a ReLU at zero, and with it a gradient.
    is_double = "relu" in name or rng.random() < 0.25
    with jax.enable_x64(is_double):
        dtype = jnp.float64 if is_double else jnp.float32
        layer = draw_cell(rng, name, int(rng.integers(1, 40)), dtype)
        check_random_calls(rng, layer, implementation)


def draw_composite(rng, input_size, depth):
    if depth == 0:
        return draw_cell(rng, rng.choice(CELLS), input_size, jnp.float64)
    first = draw_composite(rng, input_size, depth - 1)
    if rng.random() < 0.5:
        top = draw_composite(rng, first.output_size, 0)
        return jaxrnn.Stack([first, jaxrnn.Reversed(top) if rng.random() < 0.5 else top])
    return jaxrnn.Bidirectional(draw_composite(rng, input_size, 0), first)


@both_implementations
@seeded
@given(seed=seeds)
def test_composite_matches_reference(implementation, seed):
    rng = generator(seed, implementation)
    with jax.enable_x64():
        check_random_calls(rng, draw_composite(rng, 5, depth=2), implementation)


@both_implementations
@settings(seeded, max_examples=6)
@given(seed=seeds)
def test_whole_numbers_are_exact(implementation, seed):
    """The state at most doubles in a step, so that every sum stays far below 2²⁴."""
    rng = generator(seed, implementation)
    input_size, size = rng.integers(1, 40, 2)
    kernel, bias = (rng.integers(-2, 3, shape) for shape in [(input_size, size), size])
    recurrent = sum(rng.permutation(np.diag(rng.choice([-1, 1], size))) for _ in range(2))
    weights = (w.astype(np.float32) for w in (kernel, recurrent, bias))
    layer = jaxrnn.SimpleRNN(*weights, activation="identity")
    check_random_calls(rng, layer, implementation, 0, lambda tree: jax.tree.map(np.round, tree))


@pytest.mark.parametrize("name", CELLS + DENSES)
def test_gradients_match_finite_differences(name):
    resets = np.array([[0, 0, 1, 0, 0], [0] * 5], bool)

    @jax.jit
    def call(layer, x, carry):
        return layer(x) if name in DENSES else layer(x, carry, lengths=[5, 3], resets=resets)

    with jax.enable_x64():
        layer = random_layer(name, dtype=jnp.float64)
        x, carry, _ = random_inputs(layer)
        check_grads(call, (layer, x, carry), order=1, modes=["rev"], eps=1e-6, atol=1e-7, rtol=1e-7)
