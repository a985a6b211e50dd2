"""The handler for two calls at once trusts neither of them."""

import jax
import numpy as np
import pytest
from support import assert_equal, random_like
from test_hand_made_calls import ATTRIBUTES, CALLS, FLOAT

from jaxrnn._runtime import override, target

FLOAT_CALL, INT8_CALL = CALLS["fwd"], CALLS["int8"]


def attributes_of(call, **changed):
    names = {"operands": ",".join(call.operands), "results": ",".join(call.results)}
    return {k: v for k, v in (ATTRIBUTES | names | changed).items() if v is not None}


def run(calls, values=({}, {}), **changed):
    attributes = dict(zip(["first", "second"], map(attributes_of, calls), strict=True)) | changed
    attributes = {k: v for k, v in attributes.items() if v is not None}
    arrays = [
        given.get(name, np.ones(spec.shape, spec.dtype))
        for call, given in zip(calls, values, strict=True)
        for name, spec in call.operands.items()
    ]
    pair = jax.ffi.ffi_call(target("fwd_pair"), [s for c in calls for s in c.results.values()])
    return jax.device_get(jax.jit(lambda *arrays: pair(*arrays, **attributes))(*arrays))


def assert_refused(message, calls=(FLOAT_CALL, FLOAT_CALL), **changed):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"INVALID_ARGUMENT: jaxrnn: .*{message}"):
        run(calls, **changed)


def test_a_pair_with_groups_and_a_tape_equals_its_two_calls():
    calls, values = (FLOAT_CALL, INT8_CALL), [random_like({"x": FLOAT["x"]}, i) for i in range(2)]
    expected = [y for call, x in zip(calls, values, strict=True) for y in call.run(x).values()]
    with override(use_all_threads=True):
        assert_equal(list(run(calls, values)), expected)


@pytest.mark.parametrize("which", ["first", "second"])
def test_bad_attributes_of_either_call_are_refused(which):
    assert_refused(f"cannot read {which}: the call has no such attribute", **{which: None})
    assert_refused(f"cannot read {which}: it is not a dictionary", **{which: np.int64(1)})
    assert_refused("cannot read cell", **{which: attributes_of(FLOAT_CALL, cell=None)})
    for side in ("operands", "results"):
        for names in ("x", ",".join(["x"] * 40)):
            spoilt = attributes_of(FLOAT_CALL, **{side: names})
            assert_refused("buffers do not match the names", **{which: spoilt})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("side, name", [("operands", "recurrent_kernel"), ("results", "y")])
def test_a_small_buffer_in_either_call_is_refused(side, name, order):
    small = FLOAT[name].update(shape=(*FLOAT[name].shape[:-1], 1))
    assert_refused(name, (FLOAT_CALL.with_buffer(side, name, small), FLOAT_CALL)[::order])
