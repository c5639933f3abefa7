"""Take DETR, a trained detector, from Hugging Face, compile it, and find the objects in a photo of any size.

Only the export needs PyTorch: `scripts/setup detect` installs it. The folder keeps the ONNX file and the package.
"""

import argparse
import ast
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageOps

import tnncc

MEAN, SCALE = (123.675, 116.28, 103.53), (0.017125, 0.017507, 0.017429)
HEIGHT, WIDTH = 480, 640
LEAST_SCORE = 0.7


def export(path):
    """Each row of its output is a box in the input's pixels, a score and a class. The names go into the metadata."""
    import torch
    from transformers import DetrForObjectDetection

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

        def forward(self, images):
            found = self.detr(images)
            scores, classes = found.logits.softmax(-1)[..., :-1].max(-1, keepdim=True)  # the last is "nothing"
            centres, sizes = (found.pred_boxes * torch.tensor([WIDTH, HEIGHT] * 2)).chunk(2, -1)
            return torch.cat([centres - sizes / 2, centres + sizes / 2, scores, classes.float()], -1)

    detector, images = Detector().eval(), torch.zeros(1, 3, HEIGHT, WIDTH)
    model = torch.onnx.export(
        detector, (images,), input_names=["images"], output_names=["boxes"], verbose=False
    ).model_proto
    onnx.helper.set_model_props(model, {"names": str(detector.detr.config.id2label)})
    onnx.save(model, path)


def sample_photo():
    from skimage import data

    return Image.fromarray(data.coffee())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's coffee cup")
    parser.add_argument("--folder", type=Path, default=Path("build/detect"), help="default: build/detect")
    arguments = parser.parse_args()
    try:
        photo = Image.open(arguments.photo) if arguments.photo else sample_photo()
        photo = ImageOps.exif_transpose(photo).convert("RGB")
    except OSError as error:
        parser.error(f"cannot read {arguments.photo}: {error}")

    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    if not (source := folder / "detr.onnx").exists():
        print("Fetching and exporting DETR", file=sys.stderr)
        export(source)
    print(f"Compiling {source}", file=sys.stderr)
    package = tnncc.compile(source, folder / "detr", mean=MEAN, scale=SCALE, resize="letterbox")

    model = tnncc.load_package(package).Model()
    outputs = model.run_image(photo)
    (rows,), names = outputs["boxes"], ast.literal_eval(model.metadata["names"])
    rows = rows[rows[:, 4] > LEAST_SCORE]

    pen = ImageDraw.Draw(photo)
    for box, score, index in zip(outputs.to_frame(rows[:, :4]), rows[:, 4], rows[:, 5]):
        print(f"{score:6.1%}  {names[int(index)]:14}{np.rint(box).astype(int).tolist()}")
        pen.rectangle(box.tolist(), outline="lime", width=3)
        pen.text((box[:2] + 5).tolist(), names[int(index)], "lime")
    photo.save(folder / "boxes.png")
    print(f"Drawn in {folder / 'boxes.png'}", file=sys.stderr)


if __name__ == "__main__":
    main()
