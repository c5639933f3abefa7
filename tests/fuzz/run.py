"""Fuzzes a parser, and the compiler behind it, with atheris (`pip install atheris`).

    python tests/fuzz/run.py proto|model|ir|onnx [--seconds 600] [--memory-mb 2048] [--findings DIR] [SEED_FILE...]

Anything but a result or a `tnncc.Error` is a finding. The first input of each kind is saved, and the run goes on.
"""

import argparse
import hashlib
import math
import os
import random
import re
import resource
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

import atheris

with atheris.instrument_imports(include=["tnncc"], exclude=["tnncc.passes", "tnncc.codegen", "tnncc.targets"]):
    import tnncc
    import tnncc.formats.onnx.importer

from fuzz_targets import TARGETS

from tnncc import limits

CPU_SECONDS_PER_INPUT = 20
NUMBERS = [b"%d" % n for n in (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, 255, 10**4, 2**31 - 1, -(2**31), 2**63)]
NUMBERS += [b"0.5", b"1e-30", b"1e38", b"inf", b"nan"]
WORDS = [struct.pack("<i", n) for n in (0, 1, 2, 3, 4, 8, -1, 2**31 - 1, -(2**31))]
WORDS += [struct.pack("<f", x) for x in (1, -1, 1e-38, 1e38, math.inf, math.nan)]
BUFFER_MAGIC = rb"\x04\x00\xbc\xfa"
TOKEN = re.compile(rb"-?\d[\d.]*|[%\w.]+|\s+|.", re.DOTALL)


class Hang(BaseException):
    """One input took too long."""


def mutate_text(data: bytes, words: list[bytes], rng: random.Random) -> bytes:
    """Changes whole tokens, so that most inputs get past the syntax."""
    tokens = TOKEN.findall(data) or [b"0"]
    numbers = [i for i, token in enumerate(tokens) if token[-1:].isdigit() and len(token) < 10] or [0]
    for _ in range(rng.choice([1, 1, 2, 3])):
        if rng.random() < 0.7:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
        else:
            index = rng.choice([i for i, token in enumerate(tokens) if token.strip()] or [0])
            tokens[index] = rng.choice([b"", rng.choice(words), rng.choice(words), rng.choice(tokens)])
    return b"".join(tokens)


def mutate_binary(data: bytes, rng: random.Random) -> bytes:
    """Changes a count, a code or a float in place, or resizes a buffer, so that the records after it still line up."""
    result = bytearray(data)
    buffers = [match.end() for match in re.finditer(BUFFER_MAGIC, data) if match.end() + 12 <= len(data)]
    if buffers and rng.random() < 0.6:
        start = rng.choice(buffers)
        code, size, rank = struct.unpack_from("<3i", data, start)
        shape = [rng.choice([1, 1, 2, 2, 3, 4]) for _ in range(rng.randrange(5))]
        code = rng.choice([code, code, rng.randrange(7)])
        count = math.prod(shape) * {1: 2, 2: 1, 4: 2, 5: 8}.get(code, 4)
        body = rng.choice([rng.randbytes(count), (rng.choice(WORDS) * count)[:count]])
        header = struct.pack(f"<{3 + len(shape)}i", code, count, len(shape), *shape)
        result[start : start + 12 + 4 * rank + size] = header + body
    elif places := [match.start() for match in re.finditer(rb"(?s)(?=.\0\0\0|\0\0\x80\x3f)", data)]:
        start = rng.choice(places)
        result[start : start + 4] = rng.choice(WORDS)
    return bytes(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seeds", type=Path, nargs="*")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--memory-mb", type=int, default=2048)
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir(), "tnncc-fuzz"))
    arguments = parser.parse_intermixed_args()
    target, scratch = TARGETS[arguments.target], tempfile.TemporaryDirectory(prefix="tnncc-fuzz-")
    corpus = Path(scratch.name, "corpus")
    corpus.mkdir()
    seeds = [*target.seeds(), *(path.read_bytes() for path in arguments.seeds)]
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)
    words = sorted({word for seed in seeds for word in re.findall(rb"[A-Za-z_]\w+", seed)})

    # With the limits scaled down too, only work that no limit guards can reach a cap.
    limits.TENSOR_BYTES, limits.CONSTANT_BYTES, limits.PHASES = 4 << 20, 64 << 20, 256
    resource.setrlimit(resource.RLIMIT_AS, (arguments.memory_mb << 20,) * 2)
    warnings.simplefilter("ignore")
    counts, found = {"accepted": 0, "refused": 0, "failed": 0}, set()
    deadline = time.monotonic() + arguments.seconds

    def hang(*_: object) -> None:
        raise Hang

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if target.is_text and rng.random() < 0.85:
            return mutate_text(data, words, rng)[:max_size]
        if arguments.target == "model" and rng.random() < 0.7:
            return mutate_binary(data, rng)[:max_size]
        return atheris.Mutate(data, max_size)

    def try_input(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_INPUT)
        try:
            target.run(data, Path(scratch.name))
            counts["accepted"] += 1
        except tnncc.Error:
            counts["refused"] += 1
        except (Exception, Hang) as error:  # noqa: BLE001  (finding these is its job)
            counts["failed"] += 1
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame.filename]
            place = f"{type(error).__name__} at {frames[-1].filename}:{frames[-1].lineno}"
            if place not in found:
                found.add(place)
                arguments.findings.mkdir(parents=True, exist_ok=True)
                path = arguments.findings / f"{arguments.target}-{hashlib.sha256(data).hexdigest()[:8]}"
                path.write_bytes(data)
                path.with_suffix(".log").write_text(traceback.format_exc())
                print(f"{path}: {place}: {str(error)[:200]}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if time.monotonic() > deadline:  # libFuzzer never returns, so the run ends here
            print(f"{arguments.target}: {counts} in {time.process_time():.0f} s of CPU time", flush=True)
            scratch.cleanup()
            os._exit(bool(found))

    signal.signal(signal.SIGPROF, hang)
    flags = ["-verbosity=0", "-max_len=65536", "-mutate_depth=2", f"-artifact_prefix={arguments.findings}-"]
    atheris.Setup([sys.argv[0], *flags, "-report_slow_units=1000", str(corpus)], try_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
