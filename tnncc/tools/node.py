"""Runs an npm package in Node, behind as much of a Python package's `Model` as the tools use."""

import contextlib
import json
import math
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tnncc.errors import BuildError
from tnncc.ir.types import Array
from tnncc.packaging.npm import ARRAYS
from tnncc.runtime.model import Profile
from tnncc.runtime.package import read_manifest
from tnncc.runtime.tensors import TensorInfo, converted

_RUNNER = Path(__file__).with_name("node_runner.mjs")
_LENGTH = struct.Struct("=I")


def find_node() -> str:
    if node := shutil.which("node"):
        return node
    raise BuildError("running WebAssembly needs Node.js, and `node` is not on PATH: install version 20 or later")


@contextlib.contextmanager
def node_model(folder: Path, threads: int | None = None) -> Iterator["NodeModel"]:
    variants = read_manifest(folder)["variants"]
    options = {"threads": threads, "needsRelaxed": "relaxed_simd" in variants[-1]["features"]}
    command = [find_node(), str(_RUNNER), str(folder.resolve()), json.dumps(options)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            yield NodeModel(process, log, variants)
        finally:
            process.kill()  # it may be in a long call


class NodeModel:
    """`node_runner.mjs` describes the messages. Tensors go by position."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes], variants: Sequence[Mapping[str, Any]]) -> None:
        assert process.stdin and process.stdout
        self._requests, self._answers, self._log = process.stdin, process.stdout, log
        self._variants = variants
        loaded = self._receive()
        self.isa: str = loaded["isa"]
        self.threads: int = loaded["threads"]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = {}
        for y, shape in zip(self._variants[0]["outputs"], self._ask("run", inputs)["shapes"]):
            dtype = np.dtype(y["dtype"])
            outputs[y["name"]] = np.frombuffer(self._read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return outputs

    def profile(self, inputs: Mapping[str, Array]) -> Profile:
        answer = self._ask("profile", inputs)
        described = self._variants[answer["variant"]]["steps"]
        steps = [{**step, "runs": timed["runs"]} for step, timed in zip(described, answer["steps"])]
        return Profile(steps, np.array([timed["milliseconds"] for timed in answer["steps"]]) / 1e3)

    def time_again(self) -> float:
        """The seconds of a call with the last inputs, as JavaScript sees it."""
        return float(self._ask("time")["milliseconds"]) / 1e3

    def _ask(self, action: str, inputs: Mapping[str, Array] | None = None) -> Any:
        """Raises ValueError, as a `Model` does, if the package refuses the inputs."""
        request: dict[str, Any] = {"action": action}
        arrays = []
        if inputs is not None:
            arrays = [converted(inputs[x["name"]], TensorInfo.of(x)) for x in self._variants[0]["inputs"]]
            request["tensors"] = [{"array": ARRAYS[x.dtype.name], "shape": x.shape, "bytes": x.nbytes} for x in arrays]
        text = json.dumps(request).encode()
        with contextlib.suppress(BrokenPipeError):  # the missing answer then says why
            self._requests.write(b"".join([_LENGTH.pack(len(text)), text, *(x.tobytes() for x in arrays)]))
            self._requests.flush()
        return self._receive()

    def _receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        answer = json.loads(self._read(length))
        if "failure" in answer:
            raise BuildError(f"the package failed in Node: {answer['failure']}")
        if "refusal" in answer:
            raise ValueError(answer["refusal"])
        return answer

    def _read(self, count: int) -> bytearray:
        if len(data := self._answers.read(count)) == count:
            return bytearray(data)
        self._log.seek(0)
        raise BuildError(f"Node stopped: {self._log.read().decode(errors='replace').strip() or 'it gave no cause'}")
