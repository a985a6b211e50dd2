"""Exports PyTorch modules to ONNX."""

import io
import warnings

import onnx
import torch


def export(module, *arguments, dynamo, **options):
    """The `ModelProto` from the default exporter, or else from the one built on TorchScript."""
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            program = torch.onnx.export(module.eval(), arguments, verbose=False, **options)
            return program.model_proto
        file = io.BytesIO()
        torch.onnx.export(module.eval(), arguments, file, dynamo=False, **options)
        return onnx.load_from_string(file.getvalue())
