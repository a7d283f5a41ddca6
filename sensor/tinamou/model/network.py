"""A TFLite file as a function from one input to logits."""

import math
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinamou.audio.segments import Floats
from tinamou.model.bundle import BundleError, Outputs

_STDERR_LOCK = threading.Lock()


class Network:
    """Runs on one thread, int8 or float. Not for two threads at once.

    Each step has `outputs` logits, and an embedding of `features` values. Without embeddings that is 0.
    """

    def __init__(self, path: Path, input_shape: tuple[int, ...], outputs: Outputs | None = None) -> None:
        self._interpreter = _load_interpreter(path, input_shape)
        self._input, *others = self._interpreter.get_input_details()
        if others:
            raise BundleError(f"{path} takes {len(others) + 1} inputs. A bundle's network takes one.")
        if math.prod(self._input["shape"]) != math.prod(input_shape):
            raise BundleError(
                f"{path} takes inputs of shape {self._input['shape'].tolist()}, but its front end makes "
                f"{list(input_shape)}. They do not belong together."
            )
        outputs, tensors = outputs or Outputs(), self._interpreter.get_output_details()
        if max(outputs.scores, outputs.embeddings or 0) >= len(tensors):
            raise BundleError(
                f"{path} has {len(tensors)} output tensors, numbered from 0, and 'outputs' names one past "
                "them. Copy the whole bundle again."
            )
        self._probabilities = outputs.probabilities
        self._scores = tensors[outputs.scores]
        self._embeddings = None if outputs.embeddings is None else tensors[outputs.embeddings]
        self.outputs = int(self._scores["shape"][-1])
        self.features = int(self._embeddings["shape"][-1]) if self._embeddings else 0

    def __call__(self, values: Floats) -> Floats:
        """One input to logits of shape (steps, outputs)."""
        scale, zero = _quantisation(self._input)
        if scale:
            limits = np.iinfo(self._input["dtype"])
            values = values / np.float32(scale)
            values += zero
            np.clip(np.rint(values, out=values), limits.min, limits.max, out=values)
        tensor = values.astype(self._input["dtype"], copy=False).reshape(self._input["shape"])
        self._interpreter.set_tensor(self._input["index"], tensor)
        self._interpreter.invoke()
        scores = self._read(self._scores)
        if not self._probabilities:
            return scores
        # Some exports of BirdNET 3.0 give NaN for digital silence. Any other NaN stays, as a fault.
        silent = np.isnan(scores).any() and values.min() == values.max()
        return logit(np.zeros_like(scores) if silent else scores)

    def embed(self, values: Floats) -> tuple[Floats, Floats]:
        """One input to logits (steps, outputs) and embeddings (steps, features)."""
        assert self._embeddings, "the network was loaded without embeddings"
        return self(values), self._read(self._embeddings)

    def _read(self, tensor: Mapping[str, Any]) -> Floats:
        values: Floats = self._interpreter.get_tensor(tensor["index"]).astype(np.float32)
        scale, zero = _quantisation(tensor)
        return ((values - zero) * np.float32(scale) if scale else values).reshape(-1, values.shape[-1])

    def operators_outside_xnnpack(self) -> list[str]:
        """The operators left to the interpreter's slower kernels, found by walking back from the output."""
        operators = self._interpreter._get_ops_details()
        # A delegate's node is listed after the operators that it stands for, so it wins here.
        makers = {int(tensor): operator for operator in operators for tensor in operator["outputs"]}
        running, wanted = {}, [int(self._scores["index"])]
        while wanted:
            if (operator := makers.get(wanted.pop())) and operator["index"] not in running:
                running[operator["index"]] = operator["op_name"]
                wanted += operator["inputs"].tolist()
        return sorted(name for name in running.values() if name != "DELEGATE")


def logit(probabilities: NDArray[np.floating[Any]]) -> Floats:
    """The inverse of the sigmoid, held within about 16 of zero so that 0 and 1 stay finite."""
    held = np.clip(probabilities.astype(np.float64), 1e-7, 1 - 1e-7)
    return np.asarray(np.log(held / (1 - held)), np.float32)


def _load_interpreter(path: Path, input_shape: tuple[int, ...]) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:  # LiteRT has no wheel for 32-bit Arm
        from tflite_runtime.interpreter import Interpreter
    try:
        # Given a path, the runtime maps the file, and a copy over it would change a running network.
        interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
        for tensor in interpreter.get_input_details():
            if tensor["shape_signature"][1:].tolist() == [-1]:  # it takes samples of any length
                interpreter.resize_tensor_input(tensor["index"], [1, math.prod(input_shape)])
        with without_stderr():
            interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as fault:
        reason = str(fault).strip().partition("\n")[0]
        raise BundleError(f"{path} is not a usable TFLite model ({reason}). Convert it again.") from None
    return interpreter


def _quantisation(tensor: Mapping[str, Any]) -> tuple[float, int]:
    """The scale and the zero point. A float tensor's scale is 0."""
    given = tensor["quantization_parameters"]
    return (float(given["scales"][0]), int(given["zero_points"][0])) if len(given["scales"]) else (0, 0)


@contextmanager
def without_stderr() -> Iterator[None]:
    """The runtime announces XNNPACK from C, and has no setting to stop that. Faults still raise."""
    with _STDERR_LOCK, Path(os.devnull).open("wb") as nowhere:
        kept = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)
