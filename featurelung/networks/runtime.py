"""Running ONNX models. A model is its bytes; sessions live here and never in a pickle."""

from __future__ import annotations

import json
import threading
from functools import lru_cache
from typing import Any

import numpy as np

from featurelung.execution.parallel import threads_allowed

METADATA_KEY = "featurelung"

_opening = threading.Lock()


def run(model: bytes, inputs: np.ndarray) -> np.ndarray:
    """Return a model's first output for a float32 batch."""
    session = _session(model)
    return session.run(None, {session.get_inputs()[0].name: inputs})[0]


def metadata(model: bytes) -> dict[str, Any]:
    """Return what was recorded at export; other people's models give an empty dict."""
    return json.loads(_session(model).get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))


def input_shape(model: bytes) -> list[int | None]:
    """Return the sides of a model's input, with `None` for those that are free."""
    return [
        side if isinstance(side, int) else None for side in _session(model).get_inputs()[0].shape
    ]


def output_shape(model: bytes) -> list[Any]:
    """Return the sides of a model's first output; free ones are names."""
    return _session(model).get_outputs()[0].shape


def _session(model: bytes) -> Any:
    with _opening:
        return _open(model, threads_allowed())


@lru_cache(maxsize=16)
def _open(model: bytes, n_threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    options.log_severity_level = 4  # Failures arrive as exceptions.
    # Idle threads would otherwise spin while the rest of the pipeline works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
