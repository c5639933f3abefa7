"""The time that a camera frame takes to become a model's input, against OpenCV's. One thread, in turns.

OpenCV's large temporary arrays cost it page faults. To time it without them, have glibc keep its memory:

    MALLOC_MMAP_THRESHOLD_=999999999 MALLOC_TRIM_THRESHOLD_=999999999 python benchmarks/frames.py
"""

import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import tnncc
from tnncc.ir.parser import parse_graph

SIDE, WIDTH, HEIGHT, ROUNDS, CALLS = 640, 1280, 720, 31, 10
IDLE_MODEL = f"""graph(%x: f32[1,3,{SIDE},{SIDE}]) -> (%y) {{
  %y = slice(%x) {{start = [0, 0, 0, 0], size = [1, 3, 1, 1], step = [1, 1, 1, 1]}} : f32[1,3,1,1]
}}"""
TO_BGR = {"nv12": cv2.COLOR_YUV2BGR_NV12, "i420": cv2.COLOR_YUV2BGR_I420}


def by_opencv(frame):
    small = cv2.resize(frame, (SIDE, SIDE * HEIGHT // WIDTH), interpolation=cv2.INTER_LINEAR)
    border = (SIDE - len(small)) // 2
    boxed = cv2.copyMakeBorder(small, border, border, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)


def milliseconds(calls):
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append((time.perf_counter() - start) / CALLS * 1e3)
    return {name: statistics.median(each) for name, each in times.items()}


def compare(model, format):
    shape = (HEIGHT * 3 // 2, WIDTH) if format in TO_BGR else (HEIGHT, WIDTH, 3)
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    def converted():
        return cv2.cvtColor(frame, TO_BGR[format]) if format in TO_BGR else frame

    bgr = converted()
    times = milliseconds(
        {
            "tnncc": lambda: model.run_image(frame, format=format),
            "OpenCV": lambda: by_opencv(converted()),
            "OpenCV, given BGR": lambda: by_opencv(bgr),
        }
    )
    print(format, *(f"{name} {each:.2f} ms ({times['tnncc'] / each:.2f})" for name, each in times.items()), sep="   ")


def main():
    cv2.setNumThreads(1)
    graph = parse_graph(IDLE_MODEL)
    with tempfile.TemporaryDirectory() as folder:
        package = tnncc.compile(graph, Path(folder, "model"), scale=1 / 255, resize="letterbox")
        model = tnncc.load_package(package).Model(1)
    for format in ("bgr", *TO_BGR):
        compare(model, format)


if __name__ == "__main__":
    main()
