"""Trains a character-level language model, and measures jaxrnn against Flax's scan.

The model is ordinary Flax. The only change is `jaxrnn.linen.RNN` in place of `nn.RNN`.
"""

import argparse
import dataclasses
import functools
import io
import json
import math
import sys
import timeit
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import trange

import jaxrnn.linen

STEPS = 800
BATCH_SIZE = 32
WINDOW = 64
"""The number of characters that gradients flow back through."""
EVALUATION_WINDOW = 512
SHORTEST_TEXT = 100

Variables = Any


class CharModel(nn.Module):
    """An embedding, one LSTM and a dense layer, which gives logits for the next character."""

    alphabet_size: int
    hidden_size: int = 256
    dtype: Any = jnp.float32
    rnn_class: type[nn.RNN] = jaxrnn.linen.RNN

    def setup(self) -> None:
        unit_normal = nn.initializers.normal(1.0)
        self.embed = nn.Embed(self.alphabet_size, 32, self.dtype, embedding_init=unit_normal)
        self.rnn = self.rnn_class(nn.OptimizedLSTMCell(self.hidden_size, dtype=self.dtype))
        self.head = nn.Dense(self.alphabet_size, dtype=self.dtype)

    def __call__(self, tokens: jax.Array, carry: Any = None) -> tuple[Any, jax.Array]:
        carry, y = self.rnn(self.embed(tokens), initial_carry=carry, return_carry=True)
        return carry, self.head(y).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A text as indices into its alphabet, with the last tenth held out."""

    alphabet: str
    training: np.ndarray
    held_out: np.ndarray


def default_text() -> str:
    """Python's help topics. Repeated paragraphs would leak into the held-out part."""
    paragraphs = "\n\n".join(topics.values()).split("\n\n")
    return "\n\n".join(dict.fromkeys(paragraphs))


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with any line endings."""
    data = path.read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError:
        raise ValueError("it is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it is not text: it holds NUL characters")
    if not text.strip():
        raise ValueError("it is empty")
    if len(text) < SHORTEST_TEXT:
        raise ValueError(f"it has {len(text)} characters, and training needs {SHORTEST_TEXT}")
    return unicodedata.normalize("NFC", text)  # So that é is one character, however it was saved.


def load_corpus(path: Path | None = None) -> Corpus:
    text = default_text() if path is None else read_text(path)
    codes, tokens = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(tokens.astype(np.int32), [len(tokens) * 9 // 10])
    return Corpus("".join(map(chr, codes)), training, held_out)


def bits(logits: jax.Array, targets: jax.Array | np.ndarray) -> jax.Array:
    """The cost of each target, in bits."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets) / math.log(2)


def random_windows(tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(tokens, WINDOW + 1)
    return windows[rng.integers(len(windows), size=BATCH_SIZE)]


@functools.cache
def make_optimizer(steps: int) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, steps // 20, steps)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.1))


@functools.partial(jax.jit, static_argnames=("model", "optimizer"))
def train_step(
    model: CharModel,
    optimizer: optax.GradientTransformation,
    variables: Variables,
    state: optax.OptState,
    windows: jax.Array,
) -> tuple[Variables, optax.OptState, jax.Array]:
    def loss_of(variables: Variables) -> jax.Array:
        logits = model.apply(variables, windows[:, :-1])[1]
        return bits(jnp.asarray(logits), windows[:, 1:]).mean()

    loss, gradients = jax.value_and_grad(loss_of)(variables)
    updates, state = optimizer.update(gradients, state, variables)
    return optax.apply_updates(variables, updates), state, loss


def train(
    model: CharModel, tokens: np.ndarray, steps: int = STEPS, *, show_progress: bool = True
) -> Variables:
    """The model's variables after `steps` updates. The seeds are fixed."""
    rng, optimizer = np.random.default_rng(0), make_optimizer(steps)
    variables = jax.jit(model.init)(jax.random.key(0), tokens[None, :1])
    state = optimizer.init(variables)
    # A log file gets a line now and then, where a terminal redraws one.
    interval = 0.1 if sys.stderr.isatty() else 5
    bar = trange(steps, desc="Training", mininterval=interval, disable=not show_progress)
    for _ in bar:
        windows = random_windows(tokens, rng)
        variables, state, loss = train_step(model, optimizer, variables, state, windows)
        bar.set_postfix_str(f"{loss:.2f} bits per character", refresh=False)
    return variables


def bits_per_character(predict: Callable[[Any], jax.Array], tokens: np.ndarray) -> float:
    """The mean cost of each token but the first. `predict` maps tokens [N, T] to logits."""
    count, shape = len(tokens) - 1, (-1, BATCH_SIZE, EVALUATION_WINDOW)
    padded = np.pad(tokens, (0, -count % (BATCH_SIZE * EVALUATION_WINDOW)))
    cost = jax.jit(lambda inputs, targets: bits(predict(inputs), targets))
    costs = list(map(cost, padded[:-1].reshape(shape), padded[1:].reshape(shape)))
    return float(np.ravel(costs)[:count].mean(dtype=np.float64))


def evaluate(model: CharModel, variables: Variables, tokens: np.ndarray) -> float:
    """The model's bits per character on `tokens`."""
    return bits_per_character(lambda inputs: model.bind(variables)(inputs)[1], tokens)


@functools.partial(jax.jit, static_argnames=("model", "length"))
def write(model: CharModel, variables: Variables, prompt: jax.Array, length: int) -> jax.Array:
    """The tokens that follow `prompt`. Drawing each and feeding it back is all one fused call."""

    def step(state: tuple[Any, jax.Array], key: jax.Array) -> tuple[Any, jax.Array]:
        carry, logits = state
        token = jax.random.categorical(key, logits[-1] / 0.6)
        carry, logits = model.bind(variables)(token[None], carry)
        return (carry, logits), token

    carry, logits = model.bind(variables)(prompt)
    keys = jax.random.split(jax.random.key(0), length)
    return jaxrnn.scan(step, (carry, logits[-1:]), keys)[1]


def sample(model: CharModel, variables: Variables, corpus: Corpus, length: int = 400) -> str:
    """Text that the model writes after reading the start of the held-out part."""
    tokens = write(model, variables, corpus.held_out[:WINDOW], length)
    return "".join(corpus.alphabet[token] for token in tokens.tolist())


def seconds_per_step(
    models: Sequence[CharModel], variables: Variables, tokens: np.ndarray, steps: int
) -> list[float]:
    """Each model's best time for a training step. They take turns, so that noise hits both."""
    optimizer, windows = make_optimizer(steps), random_windows(tokens, np.random.default_rng(0))
    state = optimizer.init(variables)

    def time(model: CharModel) -> float:
        step = functools.partial(train_step, model, optimizer, variables, state, windows)
        return timeit.timeit(lambda: jax.block_until_ready(step()), number=1)

    return np.min([list(map(time, models)) for _ in range(12)], axis=0).tolist()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="default: Python's help topics")
    parser.add_argument("--steps", type=positive, default=STEPS, help="default: %(default)s")
    parser.add_argument(
        "--hidden-size", type=positive, default=CharModel.hidden_size, help="default: %(default)s"
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        default="float32",
        help="the type to compute in; parameters stay float32",
    )
    options = parser.parse_args(arguments)
    try:
        corpus = load_corpus(options.file)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot train on {options.file}: {getattr(error, 'strerror', None) or error}.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The sample may hold any character.

    print(
        f"{len(corpus.training):,} characters to train on and {len(corpus.held_out):,} held out, "
        f"of {len(corpus.alphabet)} kinds",
        flush=True,
    )
    model = CharModel(len(corpus.alphabet), options.hidden_size, jnp.dtype(options.dtype))
    variables = train(model, corpus.training, options.steps)
    print(f"\nSample:\n{sample(model, variables, corpus)}\n")
    print(f"Held out: {evaluate(model, variables, corpus.held_out):.3f} bits per character")
    models = model, model.clone(rnn_class=nn.RNN)
    fused, scan = seconds_per_step(models, variables, corpus.training, options.steps)
    print(
        f"Speed-up: {scan / fused:.2f}x "
        f"({1000 * fused:.1f} ms a step with jaxrnn, {1000 * scan:.1f} ms with Flax's scan)"
    )


if __name__ == "__main__":
    main()
