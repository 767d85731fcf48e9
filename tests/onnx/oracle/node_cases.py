"""Writes the node tests of the `onnx` package as case folders, and counts those that it leaves out.

usage: node_cases.py FOLDER
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from case_files import write_run
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

KILN_TYPES = {
    getattr(TensorProto, name)
    for name in [
        "BOOL",
        "UINT8",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
        "COMPLEX64",
        "COMPLEX128",
    ]
}


def exclusion(model):
    """Returns why the case is left out, or None."""
    domains = {node.domain for node in model.graph.node}
    types = [port.type for port in (*model.graph.input, *model.graph.output)]
    kinds = {kind.WhichOneof("value") for kind in types}
    elements = {kind.tensor_type.elem_type for kind in types}
    reasons = {
        "the ai.onnx.ml domain": "ai.onnx.ml" in domains,
        "the training domain": "ai.onnx.preview.training" in domains,
        "optionals": "optional_type" in kinds or any("Optional" in node.op_type for node in model.graph.node),
        "sequences": "sequence_type" in kinds,
        "strings": TensorProto.STRING in elements,
        "dtypes that Kiln lacks": not elements <= KILN_TYPES,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def by_name(ports, values):
    arrays = (numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values)
    return {port.name: np.asarray(array) for port, array in zip(ports, arrays, strict=True)}


def main(root):
    warnings.simplefilter("ignore")
    left_out = Counter()
    cases = collect_testcases(None)
    for case in cases:
        if reason := exclusion(case.model):
            left_out[reason] += 1
            continue
        folder = Path(root, case.name.removeprefix("test_"))
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        graph = case.model.graph
        for run, (inputs, outputs) in enumerate(case.data_sets):
            named = by_name(graph.input, inputs), by_name(graph.output, outputs)
            write_run(folder / f"{run}.safetensors", *named, relative=case.rtol, absolute=case.atol)
    print(f"onnx {onnx.__version__} has {len(cases)} node tests. Left out:")
    for reason, count in left_out.most_common():
        print(f"{count:5} for {reason}")


if __name__ == "__main__":
    main(*sys.argv[1:])
