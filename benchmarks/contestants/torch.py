"""PyTorch's `nn.LSTM` and `nn.GRU`, time-major."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry, swap_major
from benchmarks.timing import sample

# XLA's threads flush denormals too.
torch.set_flush_denormal(True)


def version() -> str:
    return str(torch.__version__)


def make_module(case: Case, weights: Arrays) -> torch.nn.Module:
    _, _, inputs, hidden, _ = case.shape
    module = (torch.nn.LSTM if case.cell == "lstm" else torch.nn.GRU)(inputs, hidden)
    recurrent_bias = np.zeros_like(weights["bias"])
    recurrent_bias[-hidden:] = weights.get("candidate_bias", 0)
    state = {
        "weight_ih_l0": weights["kernel"].T,
        "weight_hh_l0": weights["recurrent_kernel"].T,
        "bias_ih_l0": weights["bias"],
        "bias_hh_l0": recurrent_bias,
    }
    module.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
    return module.train(case.training)


def _entry(case: Case, data: Data, use_onednn: bool) -> Entry:
    module = make_module(case, data.weights)
    x = torch.from_numpy(swap_major(data.x)).requires_grad_(case.training)
    dy = torch.from_numpy(swap_major(data.dy))
    leaves = [x, *module.parameters()]

    def run() -> tuple[torch.Tensor, ...]:
        y, _ = module(x)
        return (y, *torch.autograd.grad(y, leaves, dy)) if case.training else (y,)

    def configured(function: Any, *args: object) -> Any:
        torch.backends.mkldnn.enabled = use_onednn  # type: ignore[assignment]
        with torch.inference_mode(not case.training):
            return function(*args)

    def results() -> Arrays:
        y, *gradients = (tensor.detach().numpy() for tensor in configured(run))
        found = {"y": swap_major(y)}
        if case.training:
            dx, kernel, recurrent_kernel, bias, recurrent_bias = gradients
            found |= {"x": swap_major(dx), "bias": bias}
            found |= {"kernel": kernel.T, "recurrent_kernel": recurrent_kernel.T}
            if case.cell == "gru":
                found["candidate_bias"] = recurrent_bias[-case.shape.hidden :]
        return found

    variant = "mkldnn on" if use_onednn else "mkldnn off"
    return Entry(variant, lambda seconds: configured(sample, run, seconds), results)


def entries(case: Case, data: Data) -> Iterator[Entry]:
    if case.cell != "classic_gru":
        yield _entry(case, data, use_onednn=True)
    # Only the LSTM has a second path, through oneDNN's primitive, and it does not always win.
    if case.cell == "lstm":
        yield _entry(case, data, use_onednn=False)
