"""Writes the folders that kiln_onnx_cases reads: a model.onnx, and a safetensors file for each run."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def write_run(path: Path, inputs: dict, outputs: dict, **bounds: float) -> None:
    """An element may differ by `absolute`, plus `relative` of itself, plus `of_largest` of the largest.

    With a `learning_rate`, the model takes steps of SGD on the input "labels", and the output is "losses".
    """
    tensors = {f"input/{name}": value for name, value in inputs.items()}
    tensors |= {f"output/{name}": value for name, value in outputs.items()}
    arrays = {name: np.array(value, order="C") for name, value in tensors.items()}
    save_file(arrays, path, metadata={name: repr(float(bound)) for name, bound in bounds.items()})
