"""Classifies a folder of pictures on a local Dask cluster. It needs `pip install 'dask[distributed]' pillow`.

    tnncc compile resnet50.onnx --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429
    python examples/dask_classify.py resnet50 photos/

A model pickles as a reference to its package, so no weights are sent, and the workers of one machine share one copy
of them in memory. For a cluster of many machines, compile with --wheel and install that on each.
"""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

from dask.distributed import Client, LocalCluster
from PIL import Image, ImageOps

BATCH = 16  # pictures for each task, so that the scheduler's own work stays small


def classify(paths: list[Path], model: Any) -> list[str]:
    """A line for each picture, with its best class. The model's input must be NCHW."""
    height, width = model.inputs[0].shape[2:]
    lines = []
    for path in paths:
        try:
            with Image.open(path) as picture:
                rgb = ImageOps.fit(picture.convert("RGB"), (width, height))
        except OSError:
            lines.append(f"{path.name}\tnot a readable picture")
            continue
        [scores] = model.run_image(rgb).values()
        lines.append(f"{path.name}\t{scores.argmax()}")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", type=Path, help="the folder that `tnncc compile` made")
    parser.add_argument("pictures", type=Path, help="a folder of pictures")
    parser.add_argument("--workers", type=int, help="processes (default: one for each CPU)")
    arguments = parser.parse_args()

    sys.path.insert(0, str(arguments.package.resolve().parent))  # the workers inherit this
    model = importlib.import_module(arguments.package.resolve().name).Model(threads=1)  # Dask fills the CPUs
    paths = sorted(path for path in arguments.pictures.iterdir() if path.is_file())
    batches = [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)]
    cluster = LocalCluster(n_workers=arguments.workers, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        for future in client.map(classify, batches, model=model):
            print(*future.result(), sep="\n")


if __name__ == "__main__":
    main()
