"""From a PyTorch module to ONNX bytes, and the weights back again."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnxscript import optimizer
from torch import nn

from featurelung.networks.runtime import METADATA_KEY

_HALF = ".float16"


def to_onnx(
    module: nn.Module,
    input_shape: tuple[int, ...],
    metadata: dict[str, Any],
    *,
    any_size: bool = False,
) -> bytes:
    """Export a module with its kernels stored as float16; it still computes in float32.

    Nothing is fused, so each weight keeps its name and `load_weights` can find it. ONNX
    Runtime fuses when it opens the model.
    """
    free = dict.fromkeys((0, 2, 3) if any_size else (0,), torch.export.Dim.DYNAMIC)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval().to(memory_format=torch.contiguous_format),
                (torch.zeros(2, *input_shape),),
                input_names=["input"],
                output_names=["output"],
                dynamic_shapes=(free,),
                opset_version=18,
                optimize=False,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    # The exporter computes zero biases and limits, and ONNX Runtime fuses only around constants.
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    _drop_debug_notes(model)
    _halve_kernels(model.graph)
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    return model.SerializeToString()


def load_weights(
    module: nn.Module, model: bytes, known: Sequence[str] = (), wanted: Sequence[str] = ()
) -> None:
    """Give a module the weights of its exported twin.

    Where the model scores the `known` regions and the module the `wanted` ones, each region
    keeps its row of the scorers. A new region, or a scorer that the model lacks, starts fresh.
    """
    stored = {
        tensor.name.removesuffix(_HALF): torch.tensor(numpy_helper.to_array(tensor))
        for tensor in onnx.load_from_string(model).graph.initializer
    }
    for name, value in module.state_dict().items():
        if wanted and name.partition(".")[0].endswith("scorer"):
            for region in set(wanted) & set(known) if name in stored else ():
                value[wanted.index(region)] = stored[name][known.index(region)]
        elif value.ndim:
            value.copy_(stored[name])


def _drop_debug_notes(model: onnx.ModelProto) -> None:
    """Remove stack traces, which hold the paths of the machine that trained."""
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]


def _halve_kernels(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        # Vectors stay as they are: small variances would underflow.
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name = tensor.name
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, name + _HALF))
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [name + _HALF], [name], to=onnx.TensorProto.FLOAT)
            )
