"""A TFLite file as a function from one input to logits."""

import math
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tinamou.audio.segments import Floats
from tinamou.model.bundle import BundleError

_STDERR_LOCK = threading.Lock()


class Network:
    """Runs on one thread, int8 or float. Not for two threads at once."""

    def __init__(self, path: Path, input_shape: tuple[int, ...]) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:  # LiteRT has no wheel for 32-bit Arm
            from tflite_runtime.interpreter import Interpreter
        try:
            # Given a path, the runtime maps the file, and a copy over it would change a running network.
            self._interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
            with without_stderr():
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as fault:
            reason = str(fault).strip().partition("\n")[0]
            raise BundleError(f"{path} is not a usable TFLite model ({reason}). Convert it again.") from None
        self._input, *others = self._interpreter.get_input_details()
        if others:
            raise BundleError(f"{path} takes {len(others) + 1} inputs. A bundle's network takes one.")
        self._output = self._interpreter.get_output_details()[0]
        self.outputs = int(self._output["shape"][-1])
        if math.prod(self._input["shape"]) != math.prod(input_shape):
            raise BundleError(
                f"{path} takes inputs of shape {self._input['shape'].tolist()}, but its front end makes "
                f"{list(input_shape)}. They do not belong together."
            )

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
        logits: Floats = self._interpreter.get_tensor(self._output["index"]).astype(np.float32)
        scale, zero = _quantisation(self._output)
        return ((logits - zero) * np.float32(scale) if scale else logits).reshape(-1, self.outputs)

    def operators_outside_xnnpack(self) -> list[str]:
        """The operators left to the interpreter's slower kernels, found by walking back from the output."""
        operators = self._interpreter._get_ops_details()
        # A delegate's node is listed after the operators that it stands for, so it wins here.
        makers = {int(tensor): operator for operator in operators for tensor in operator["outputs"]}
        running, wanted = {}, [int(self._output["index"])]
        while wanted:
            if (operator := makers.get(wanted.pop())) and operator["index"] not in running:
                running[operator["index"]] = operator["op_name"]
                wanted += operator["inputs"].tolist()
        return sorted(name for name in running.values() if name != "DELEGATE")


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
