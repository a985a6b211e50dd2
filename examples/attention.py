"""Translates written dates to ISO dates, with an encoder and a decoder that attends to it.

The model is ordinary Flax, with `nn.RNN` and `nn.scan`. The decorators on `update` and `translate`
are all that jaxrnn needs.
"""

import argparse
import datetime
import functools
import string
import sys
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import jaxrnn

STEPS = 400
BATCH_SIZE = 32
UNITS = 64
HELD_OUT = 1000
FIRST_DAY, DAYS = datetime.date(1900, 1, 1), 73_000
FORMATS = (
    "{0:%A}, {0.day} {0:%B %Y}",
    "{0:%B} {0.day}, {0:%Y}",
    "{0:%a %b} {0.day} {0:%Y}",
    "{0.day} {0:%b %Y}",
    "{0:%d.%m.%Y}",
    "{0.month}/{0.day}/{0:%Y}",
)
LONGEST, ISO_LENGTH = len("Wednesday, 27 September 2000"), len("2000-09-27")
WRITTEN_ALPHABET = "_ ,./" + string.digits + string.ascii_letters
"""Token 0 is padding."""
ISO_ALPHABET = "-" + string.digits

Variables = Any


def dates(days: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """These days as tokens: written in a random format [N, LONGEST], and as ISO dates [N, 10]."""
    written, iso = [], []
    for day, style in zip(days.tolist(), rng.integers(len(FORMATS), size=len(days)), strict=True):
        date = FIRST_DAY + datetime.timedelta(day)
        written.append(encode(FORMATS[style].format(date)))
        iso.append([ISO_ALPHABET.index(character) for character in date.isoformat()])
    return np.array(written), np.array(iso)


def encode(text: str) -> list[int]:
    return [WRITTEN_ALPHABET.index(character) for character in text.ljust(LONGEST, "_")]


def spell(tokens: Any, alphabet: str) -> str:
    return "".join(alphabet[token] for token in tokens.tolist()).rstrip("_")


class Decoder(nn.Module):
    """One step, with additive attention. It feeds back the teacher's token, or else its own."""

    @functools.partial(
        nn.scan,
        variable_broadcast="params",
        split_rngs={"params": False},
        in_axes=(1, nn.broadcast),
        out_axes=1,
        length=ISO_LENGTH,
    )
    @nn.compact
    def __call__(self, carry: Any, teacher: jax.Array | None, memory: Any) -> Any:
        (h, token), (keys, values, is_text) = carry, memory
        scores = nn.Dense(1, use_bias=False)(jnp.tanh(keys + nn.Dense(keys.shape[-1])(h)[:, None]))
        attention = nn.softmax(scores[..., 0], where=is_text)
        context = jnp.einsum("ns,nsk->nk", attention, values)
        embedded = nn.Embed(len(ISO_ALPHABET), 16)(token)
        h, _ = nn.GRUCell(UNITS)(h, jnp.concatenate([embedded, context], -1))
        logits = nn.Dense(len(ISO_ALPHABET))(jnp.concatenate([h, context], -1))
        return (h, logits.argmax(-1) if teacher is None else teacher), (logits, attention)


class Translator(nn.Module):
    """From a written date to logits [N, 10, ISO tokens] and the attention [N, 10, LONGEST]."""

    @nn.compact
    def __call__(self, written: jax.Array, teacher: jax.Array | None = None) -> Any:
        is_text, rows = written != 0, len(written)
        embed = nn.Embed(len(WRITTEN_ALPHABET), 16, embedding_init=nn.initializers.normal(1))
        encoder = nn.Bidirectional(nn.RNN(nn.GRUCell(UNITS // 2)), nn.RNN(nn.GRUCell(UNITS // 2)))
        values = encoder(embed(written), seq_lengths=is_text.sum(-1))
        memory = nn.Dense(UNITS // 2)(values), values, is_text
        carry = jnp.zeros((rows, UNITS)), jnp.zeros(rows, int)
        return Decoder()(carry, teacher, memory)[1]


OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


@jaxrnn.fuse
def update(
    variables: Variables, state: Any, written: jax.Array, iso: jax.Array, rate: float
) -> Any:
    def loss_of(variables: Variables) -> jax.Array:
        logits = jnp.asarray(Translator().apply(variables, written, iso)[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, iso).mean()

    loss, gradients = jax.value_and_grad(loss_of)(variables)
    directions, state = OPTIMIZER.update(gradients, state)
    return jax.tree.map(lambda w, d: w - rate * d, variables, directions), state, loss


@jaxrnn.fuse
def translate(variables: Variables, written: jax.Array) -> tuple[jax.Array, Any]:
    """The tokens and the attention of greedy decoding, whose whole loop is one fused call."""
    logits, attention = Translator().apply(variables, written)
    return jnp.argmax(logits, -1), attention


def train(days: np.ndarray, steps: int, rng: np.random.Generator) -> Variables:
    variables = jax.jit(Translator().init)(jax.random.key(0), *dates(days[:1], rng))
    state, step = OPTIMIZER.init(variables), jax.jit(update)
    # A log file gets a line now and then, where a terminal redraws one.
    for i in (bar := trange(steps, desc="Training", mininterval=0.1 if sys.stderr.isatty() else 5)):
        batch = dates(rng.choice(days, BATCH_SIZE), rng)
        variables, state, loss = step(variables, state, *batch, 0.015 * (1 - i / steps))
        bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
    return variables


def report_speed(name: str, fused: Any, *arguments: Any) -> None:
    """Times a function with and without its decorator. They take turns, so that noise hits both."""
    runs = jax.jit(fused), jax.jit(fused.__wrapped__)

    def seconds(run: Any) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(run(*arguments)), number=1)

    ours, plain = np.min([list(map(seconds, runs)) for _ in range(30)], axis=0)
    print(f"{name}: {plain / ours:.1f}x ({ours * 1e3:.2f} ms, and {plain * 1e3:.2f} undecorated)")


def draw(path: Path, written: np.ndarray, iso: jax.Array, attention: jax.Array) -> None:
    texts = [spell(tokens, WRITTEN_ALPHABET) for tokens in written]
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    axes = figure.subplots(1, len(texts), width_ratios=list(map(len, texts)))
    for ax, text, tokens, weights in zip(axes, texts, iso, attention, strict=True):
        image = ax.imshow(weights[:, : len(text)], cmap="Blues", vmin=0, vmax=1)
        ax.set_xticks(range(len(text)), list(text))
        ax.set_yticks(range(ISO_LENGTH), list(spell(tokens, ISO_ALPHABET)))
        ax.tick_params(length=0)
    figure.colorbar(image, ax=axes, label="attention", shrink=0.7, pad=0.02)
    figure.suptitle("Where the decoder looks (across) as it writes each character (down)")
    figure.savefig(path, dpi=100)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument(
        "--picture", type=Path, default="attention.png", help="default: %(default)s"
    )
    args = parser.parse_args(arguments)
    if args.steps < 1:
        parser.error(f"--steps must be at least 1, got {args.steps}")
    if args.picture.suffix not in (".png", ".svg", ".pdf") or not args.picture.parent.is_dir():
        parser.error(
            f"--picture must be a PNG, SVG or PDF in an existing folder, got {args.picture}"
        )

    rng = np.random.default_rng(0)
    held_out, training = np.split(rng.permutation(DAYS), [HELD_OUT])
    variables = train(training, args.steps, rng)
    written, iso = dates(held_out, rng)
    tokens, attention = jax.jit(translate)(variables, written)
    for given, answer in zip(written[:4], tokens, strict=False):
        print(f"{spell(given, WRITTEN_ALPHABET):>{LONGEST}}  ->  {spell(answer, ISO_ALPHABET)}")
    print(f"Accuracy: {(tokens == iso).all(-1).mean():.1%} of {HELD_OUT} held-out dates")

    batch = written[:BATCH_SIZE], iso[:BATCH_SIZE]
    report_speed("Speed-up of training", update, variables, OPTIMIZER.init(variables), *batch, 0.0)
    report_speed("Speed-up of translating", translate, variables, batch[0])
    draw(args.picture, written[:3], tokens[:3], attention[:3])
    print(f"The attention is drawn in {args.picture}.")


if __name__ == "__main__":
    main()
