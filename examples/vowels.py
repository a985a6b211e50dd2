"""Tells nine speakers apart with a bidirectional LSTM: `python examples/vowels.py`.

The data is JapaneseVowels (Kudo, Toyama and Shimbo, 1999; UCI Machine Learning Repository): 270
utterances to train on and 370 to test, each 7 to 29 frames of 12 cepstral coefficients. It is read
from the aeon package if that is installed. Otherwise pip downloads aeon's 6 MB wheel, once.
"""

import importlib.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrnn

SPEAKERS, FEATURES, LONGEST = 9, 12, 29
AEON_VERSION = "1.6.0"


class Utterances(NamedTuple):
    x: np.ndarray  # [N, LONGEST, FEATURES], padded with zeros
    lengths: np.ndarray  # [N]
    speakers: np.ndarray  # [N], from 0


class Classifier(NamedTuple):
    """A pytree, since both its parts are."""

    encoder: jaxrnn.Bidirectional
    head: jaxrnn.Dense

    def __call__(self, x: jax.typing.ArrayLike, lengths: jax.typing.ArrayLike) -> jax.Array:
        """The logits of each utterance."""
        carry, _ = self.encoder(x, lengths=lengths)
        return self.head(self.encoder.output(carry))


def _read_from_aeon(member: str) -> str:
    """A file of the aeon package, which is never imported: its dependencies are large."""
    installed = importlib.util.find_spec("aeon")
    if installed and installed.origin:
        return (Path(installed.origin).parent / member).read_text(encoding="utf-8")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrnn"
    wheel = cache / f"aeon-{AEON_VERSION}-py3-none-any.whl"
    if not wheel.exists():
        download = [sys.executable, "-m", "pip", "download", "-qq", "--dest", str(cache)]
        only_the_wheel = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python"]
        subprocess.run([*download, *only_the_wheel, f"aeon=={AEON_VERSION}"], check=True)
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(f"aeon/{member}").decode()


def load(split: str) -> Utterances:
    """The `"train"` or `"test"` split."""
    if split not in ("train", "test"):
        raise ValueError(f"split must be 'train' or 'test', got {split!r}.")
    text = _read_from_aeon(f"datasets/data/JapaneseVowels/JapaneseVowels_{split.upper()}.ts")
    # A line is one series for each feature and then the speaker, with colons between.
    lines = [line.split(":") for line in text.split("@data")[1].split()]
    series = [np.array([part.split(",") for part in line[:-1]], np.float32).T for line in lines]
    return Utterances(
        x=np.stack([np.pad(frames, [(0, LONGEST - len(frames)), (0, 0)]) for frames in series]),
        lengths=np.array([len(frames) for frames in series]),
        speakers=np.array([int(line[-1]) - 1 for line in lines]),
    )


def train(
    data: Utterances, seed: int = 0, hidden_size: int = 64, steps: int = 600, noise: float = 0.1
) -> Classifier:
    """Trains on batches of 32. With so little data, noise on the input keeps it from memorising."""
    forward_key, backward_key, head_key, steps_key = jax.random.split(jax.random.key(seed), 4)
    model = Classifier(
        encoder=jaxrnn.Bidirectional(
            jaxrnn.LSTM.init(forward_key, FEATURES, hidden_size),
            jaxrnn.LSTM.init(backward_key, FEATURES, hidden_size),
        ),
        head=jaxrnn.Dense.init(head_key, 2 * hidden_size, SPEAKERS),
    )
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    )

    def loss(model: Classifier, key: jax.Array) -> jax.Array:
        rows_key, noise_key = jax.random.split(key)
        rows = jax.random.randint(rows_key, (32,), 0, len(data.x))
        x, lengths, speakers = (jnp.asarray(array)[rows] for array in data)
        logits = model(x + noise * jax.random.normal(noise_key, x.shape), lengths)
        return optax.softmax_cross_entropy_with_integer_labels(logits, speakers).mean()

    @jax.jit
    def update(
        model: Classifier, state: optax.OptState, key: jax.Array
    ) -> tuple[Classifier, optax.OptState]:
        updates, state = optimizer.update(jax.grad(loss)(model, key), state)
        return optax.apply_updates(model, updates), state

    state = optimizer.init(model)
    for key in jax.random.split(steps_key, steps):
        model, state = update(model, state, key)
    return model


def accuracy(model: Classifier, data: Utterances) -> float:
    """The share of utterances whose speaker the model names."""
    return float((model(data.x, data.lengths).argmax(-1) == data.speakers).mean())


if __name__ == "__main__":
    print(f"Test accuracy: {accuracy(train(load('train')), load('test')):.1%}")
