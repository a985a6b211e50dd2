"""The examples' models lose next to nothing in low precision. `pytest -s` prints the figures."""

import char_lm
import jax.numpy as jnp
import pytest
import vowels

import jaxrnn


@pytest.fixture(scope="module")
def corpus():
    return char_lm.load_corpus()


@pytest.fixture(scope="module")
def trained(corpus):
    """The float32 character model, bound to its variables, and its bits per character."""
    model = char_lm.CharModel(len(corpus.alphabet))
    variables = char_lm.train(model, corpus.training, show_progress=False)
    return model.bind(variables), char_lm.evaluate(model, variables, corpus.held_out)


def test_the_character_model_trains_in_bfloat16(corpus, trained):
    model = char_lm.CharModel(len(corpus.alphabet), dtype=jnp.bfloat16)
    variables = char_lm.train(model, corpus.training, show_progress=False)
    bits = char_lm.evaluate(model, variables, corpus.held_out)
    print(f"Bits per character: {trained[1]:.4f} in float32, {bits:.4f} in bfloat16")
    assert abs(bits - trained[1]) <= 0.05


def test_the_quantised_character_model(corpus, trained):
    model, float_bits = trained
    params = model.variables["params"]
    lstm = jaxrnn.quantize(jaxrnn.convert.from_flax(model.rnn.cell, params["rnn"]["cell"]))
    head = jaxrnn.quantize(jaxrnn.Dense(**params["head"]))
    bits = char_lm.bits_per_character(
        lambda tokens: head(lstm(params["embed"]["embedding"][tokens])[1]), corpus.held_out
    )
    print(f"Bits per character: {float_bits:.4f} in float32, {bits:.4f} in int8")
    assert bits <= float_bits + 0.005


def test_the_quantised_speaker_classifier():
    train, test = vowels.load("train"), vowels.load("test")
    model = vowels.train(train)
    examples = {"x": train.x, "lengths": train.lengths}
    before, head = vowels.accuracy(model, test), jaxrnn.quantize(model.head)
    for name, calibration in ("dynamic", None), ("calibrated", examples):
        encoder = jaxrnn.quantize(model.encoder, calibration=calibration)
        after = vowels.accuracy(vowels.Classifier(encoder, head), test)
        print(f"Accuracy: {before:.1%} in float32, {after:.1%} in int8 ({name})")
        assert after >= before - 0.01
