"""from_torch on state dicts and files, none of which needs PyTorch."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from support import assert_close, assert_equal, random_like

import jaxrnn
from jaxrnn.convert import from_torch

C, K = 3, 5


def state_dict(gates=3, suffixes=("_l0",), seed=0):
    rows = gates * K
    shapes = {"weight_ih": (rows, C), "weight_hh": (rows, K), "bias_ih": rows, "bias_hh": rows}
    zeros = {n + s: np.zeros(shape, np.float32) for s in suffixes for n, shape in shapes.items()}
    return random_like(zeros, seed)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def without(state, *keys):
    return {key: value for key, value in state.items() if key not in keys}


def save(state, path):
    if path.suffix == ".npz":
        np.savez(path, **state)
    else:
        safetensors.numpy.save_file(state, path)
    return path


GRU = state_dict()
TWO = prefixed("encoder.", GRU) | prefixed("decoder.", state_dict(seed=1))


def test_gru_follows_pytorchs_formula():
    x, h = random_like((np.zeros((2, C), np.float32), np.zeros((2, K), np.float32)), seed=2)
    a = np.split(x @ GRU["weight_ih_l0"].T + GRU["bias_ih_l0"], 3, axis=-1)
    u = np.split(h @ GRU["weight_hh_l0"].T + GRU["bias_hh_l0"], 3, axis=-1)
    r, z = (1 / (1 + np.exp(-a[gate] - u[gate])) for gate in (0, 1))
    assert_close(from_torch(GRU).step(h, x)[1], (1 - z) * np.tanh(a[2] + r * u[2]) + z * h)


SHORT = {key[0] + key[-6:-3]: value for key, value in GRU.items()}
CELL = state_dict(suffixes=("",))
OTHERS = {"embedding.weight": np.ones((9, C)), "head.bias": np.ones(2), "w_out": np.ones(2)}


@pytest.mark.parametrize(
    ("saved", "prefix"),
    [
        (GRU | OTHERS, ""),
        (prefixed("module.rnn.", GRU) | OTHERS, ""),
        (prefixed("module.rnn.", GRU), "rnn."),
        (TWO, "encoder."),
        ({"state_dict": GRU, "epoch": 3, "optimizer": {"state": {0: {"step": 1}}}}, ""),
        ({"model_state_dict": TWO}, "encoder."),
        ({"encoder": GRU, "decoder": state_dict(seed=1)}, "encoder."),
        (CELL, ""),
        (prefixed("enc_", SHORT) | prefixed("dec_", SHORT) | {"enc_emb": np.ones(2)}, "enc_"),
        (jax.device_put(GRU), ""),
        (GRU | {"epoch": 3, "note": "best"}, ""),
        (prefixed("rnn.", GRU) | {"norm.weight": np.ones(K), "bias": np.ones(2)}, ""),
        (TWO | {"decoder.weight_hh_l0_mask": np.ones(1)}, "encoder."),
    ],
)
def test_layer_is_found_however_it_is_wrapped_or_named(saved, prefix):
    assert_equal(from_torch(saved, prefix=prefix), from_torch(GRU))


@pytest.mark.parametrize(
    "name, dtype",
    [
        *(("model.npz", dtype) for dtype in (jnp.float32, jnp.float16)),
        *(("model.safetensors", dtype) for dtype in (jnp.float32, jnp.float16, jnp.bfloat16)),
    ],
)
def test_files_load_and_half_types_lose_nothing_more(tmp_path, name, dtype):
    stored = {key: value.astype(dtype) for key, value in GRU.items()}
    path = save(prefixed("rnn.", stored) | {"steps": np.arange(3)}, tmp_path / name)
    layer = from_torch(str(path))
    assert {leaf.dtype for leaf in jax.tree.leaves(layer)} == {jnp.dtype("float32")}
    assert_equal(layer, from_torch({k: v.astype(np.float32) for k, v in stored.items()}))


def test_float64_is_kept_where_jax_allows_it():
    with jax.enable_x64():
        layer = from_torch({key: value.astype(np.float64) for key, value in GRU.items()})
    assert layer.kernel.dtype == layer.bias.dtype == np.float64


def test_levels_are_ordered_by_number():
    weights = {
        f"weight_{p}_l{i}": np.full((1, 1), 1.0 + i) for i in range(12) for p in ("ih", "hh")
    }
    stack = from_torch(dict(sorted(weights.items())), activation="relu")
    assert [layer.kernel.item() for layer in stack.layers] == list(range(1, 13))


def test_one_bidirectional_level_is_no_stack():
    layer = from_torch(state_dict(4, ("_l0", "_l0_reverse")))
    assert (type(layer), type(layer.backward)) == (jaxrnn.Bidirectional, jaxrnn.LSTM)


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        ({}, {}, "no recurrent layer.*found nothing"),
        (OTHERS, {}, "no recurrent layer.*found 'embedding.weight'"),
        (TWO, {}, "2 recurrent layers.*'encoder.', 'decoder.'"),
        (TWO, {"prefix": "encoder"}, "prefix='encoder'.*'encoder.', 'decoder.'"),
        (without(GRU, "weight_hh_l0"), {}, "missing 'weight_hh_l0'. Found .*'weight_ih_l0'"),
        (without(GRU, "bias_hh_l0"), {}, "missing 'bias_hh_l0'"),
        (state_dict(3, ("_l0", "_l2")), {}, "missing 'bias_hh_l1'"),
        (state_dict(3, ("_l0", "_l0_reverse", "_l1")), {}, "missing 'bias_hh_l1_reverse'"),
        (state_dict(3, ("_l0", "")), {}, "name the same weight"),
        (state_dict(3, ("_l0", "_l1")), {}, r"weight_ih_l1 must have shape \(15, 5\)"),
        (state_dict(2), {}, r"weight_hh_l0 must be \[4K, K\].*got \(10, 5\)"),
        (GRU | {"bias_hh_l0": np.ones(1)}, {}, r"bias_hh_l0 must have shape \(15,\), got \(1,\)"),
        (GRU | {"weight_ih_l0": np.ones(15)}, {}, "weight_ih_l0 must be a non-empty matrix"),
        (state_dict(4) | {"weight_hr_l0": np.ones((2, K))}, {}, "weight_hr_l0 must have shape"),
        (GRU | {"weight_hh_l0_mask": np.ones(1)}, {}, "also has 'weight_hh_l0_mask'"),
        (prefixed("cell.", GRU | {"norm.weight": np.ones(K)}), {}, "also has 'cell.norm.weight'"),
        (CELL | {"norm.weight": np.ones(K)}, {}, "also has 'norm.weight'"),
        (CELL | {"linear.weight": np.ones((K, K))}, {}, "also has 'linear.weight'"),
        *(
            (GRU | {key: np.ones(K)}, {}, f"also has '{key}'")
            for key in ("norm.weight", "gamma", "out_norm.bias", "weight_ch_l0", "old.weight_hh_l0")
        ),
        (prefixed("enc_", SHORT | {"gain": np.ones(K)}), {}, "also has 'enc_gain'"),
        *(
            (prefixed("rnn.module.", GRU) | {key: np.ones(1)}, {"prefix": "module."}, f"is '{key}'")
            for key in (
                *("rnn.weight_hh_l0_raw", "rnn.weight_hh_l0", "rnn_weight_ih_l0_mask"),
                *("rnn.lora_A.default.weight", "rnn.ln_hh.weight", "peephole_f"),
            )
        ),
        (state_dict(1), {}, "Pass activation='tanh' or activation='relu'"),
        (state_dict(1), {"activation": "gelu"}, "activation must be one of.*'gelu'"),
        (GRU, {"activation": "relu"}, "only for a plain RNN"),
    ],
)
def test_error_says_what_was_found(saved, options, message):
    with pytest.raises(ValueError, match=message):
        from_torch(saved, **options)


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        ([GRU], {}, "source must be .* got list"),
        (GRU, {"prefix": None}, "prefix must be a string"),
        (GRU | {"weight_ih_l0": np.ones((15, C), np.int8)}, {}, "weight_ih_l0 must be float32"),
    ],
)
def test_wrong_types_are_refused(saved, options, message):
    with pytest.raises(TypeError, match=message):
        from_torch(saved, **options)


@pytest.mark.parametrize("name", ["model.npz", "model.safetensors"])
def test_absent_or_truncated_file_is_named(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        from_torch(tmp_path / name)
    path = save(GRU, tmp_path / name)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        from_torch(path)


def test_damage_anywhere_in_a_compressed_npz_is_named_or_harmless(tmp_path):
    path = tmp_path / "model.npz"
    np.savez_compressed(path, **GRU)
    whole, expected, refusals = path.read_bytes(), from_torch(GRU), 0
    for start in range(0, whole.index(b"PK\x01\x02"), 7):
        path.write_bytes(whole[:start] + b"\xff" * 3 + whole[start + 3 :])
        try:
            layer = from_torch(path)
        except ValueError as error:
            assert f"cannot read {path}" in str(error)
            refusals += 1
        else:
            assert_equal(layer, expected)
    assert refusals > 100


def test_npz_is_never_unpickled(tmp_path):
    path = save(GRU | {"weight_ih_l0": np.array([{}])}, tmp_path / "model.npz")
    with pytest.raises(ValueError, match="allow_pickle=False"):
        from_torch(path)


def test_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "model.pt").touch()
    with pytest.raises(ImportError, match="pip install torch"):
        from_torch(tmp_path / "model.pt")


def test_reading_files_imports_no_framework(tmp_path):
    paths = [save(GRU, tmp_path / name) for name in ("model.npz", "model.safetensors")]
    script = (
        "import sys, jaxrnn\n"
        "for path in sys.argv[1:]: jaxrnn.convert.from_torch(path)\n"
        "print({'torch', 'keras', 'onnx', 'flax', 'equinox', 'haiku'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "set()\n"
