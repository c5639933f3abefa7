"""Take a pretrained ResNet from Hugging Face, compile it, and classify a photo. It needs no PyTorch.

The folder keeps the network as ONNX, its class names, the cat and some calibration photos, for trying other commands.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from skimage import data

import tnncc

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "benchmarks"))

import networks  # noqa: E402  (it writes timm's weights out as an ONNX graph)

MEAN, SCALE = (123.675, 116.28, 103.53), (0.017125, 0.017507, 0.017429)
SIZE = (224, 224)


def fetch(network, folder):
    """Write the network and its class names into `folder`, and return them."""
    try:
        model, config = networks.MODELS[network](), hf_hub_download("microsoft/resnet-50", "config.json")
    except OSError as error:
        sys.exit(f"cannot download {network} from Hugging Face: {error}")
    names = json.loads(Path(config).read_text())["id2label"]
    labels = [names[str(index)] for index in range(len(names))]
    onnx.save(model, folder / f"{network}.onnx")
    (folder / "labels.txt").write_text("\n".join(labels) + "\n")
    return folder / f"{network}.onnx", labels


def write_photos(folder):
    """Crops of the few photos that scikit-image ships. A real calibration wants a hundred different ones."""
    Image.fromarray(data.chelsea()).save(folder / "cat.png")
    (folder / "photos").mkdir(exist_ok=True)
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), *data.stereo_motorcycle()[:1]]
    rng = np.random.default_rng(0)
    for index in range(8 * len(photos)):
        photo = Image.fromarray(photos[index % len(photos)])
        side = int(min(photo.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
        photo.resize(SIZE, box=(left, top, left + side, top + side)).save(folder / "photos" / f"{index:02}.jpg")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--network", choices=["resnet18", "resnet50"], default="resnet50")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "demo", help="default: build/demo")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    write_photos(folder)
    photo = arguments.photo or folder / "cat.png"
    try:
        pixels = ImageOps.fit(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"), SIZE)
    except OSError as error:
        parser.error(f"cannot read {photo}: {error}")

    print(f"Fetching {arguments.network}", file=sys.stderr)
    source, labels = fetch(arguments.network, folder)
    print(f"Compiling {source}", file=sys.stderr)
    try:
        package = tnncc.compile(source, folder / arguments.network, mean=MEAN, scale=SCALE)
    except tnncc.Error as error:
        sys.exit(str(error))

    model = tnncc.load_package(package).Model()
    logits = model.run_image(pixels)["output"][0]

    odds = np.exp(logits - logits.max())
    print(f"{photo.name}:")
    for index in np.argsort(-logits)[:3]:
        print(f"{odds[index] / odds.sum():7.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
