"""The attention example, which translates dates."""

import re

import attention
import jax
import numpy as np
import pytest
from support import assert_close, random_like


def test_it_learns_most_dates_in_a_few_steps_and_reports(tmp_path, capsys):
    attention.main(["--steps", "150", "--picture", str(tmp_path / "attention.png")])
    output, progress = capsys.readouterr()
    assert "150/150" in progress
    assert float(re.search(r"Accuracy: (\S+)%", output)[1]) > 80
    assert len(re.findall(r"Speed-up of \w+: \d+\.\dx", output)) == 2
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


def test_greedy_decoding_is_one_fused_call_and_agrees_with_flax():
    written, _ = attention.dates(np.arange(32) * 1999, np.random.default_rng(0))
    shapes = jax.eval_shape(attention.Translator().init, jax.random.key(0), written)
    variables = random_like(shapes, scale=lambda shape: shape[0] ** -0.5)
    fused = jax.jit(attention.translate).lower(variables, written)
    # The other two are the directions of the encoder.
    assert fused.as_text().count("custom_call @jaxrnn_scan") == 3
    assert "stablehlo.while" not in fused.as_text()
    tokens, weights = fused.compile()(variables, written)
    expected = jax.jit(attention.translate.__wrapped__)(variables, written)
    np.testing.assert_array_equal(tokens, expected[0])
    assert_close(weights, expected[1])


@pytest.mark.parametrize(
    "arguments", [["--steps", "0"], ["--picture", "missing/a.png"], ["--picture", "a.txt"]]
)
def test_a_bad_argument_is_named_before_training(arguments, capsys):
    with pytest.raises(SystemExit):
        attention.main(arguments)
    assert f"{arguments[0]} must be" in capsys.readouterr().err
