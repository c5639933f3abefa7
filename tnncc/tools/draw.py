"""Draws what a model found on the picture that it was given."""

import colorsys
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tnncc.files import write_files
from tnncc.ir.types import Array
from tnncc.runtime.placement import Placement

DRAWN_FORMATS = (".png", ".jpg", ".jpeg")
_GOLDEN_TURN = 0.618034  # hues this far apart stay distinct longest


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.7, 1))


def with_boxes(picture: Image.Image, boxes: Sequence[Mapping[str, Any]]) -> Image.Image:
    pen, line = ImageDraw.Draw(picture), max(2, min(picture.size) // 250)
    font = ImageFont.load_default(6 * line)
    for found in reversed(boxes):  # the best ends up on top
        (left, right), (top, bottom) = sorted(found["box"][::2]), sorted(found["box"][1::2])
        caption, colour = f"{found['label'] or found['class']} {found['score']:.2f}", _colour(found["class"])
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        pen.rectangle(pen.textbbox((left + line, top), caption, font), colour)
        pen.text((left + line, top), caption, "black", font)
    return picture


def with_mask(picture: Image.Image, classes: Array, placement: Placement, size: Sequence[int]) -> Image.Image:
    """`classes` covers an input of this height and width. Class 0, the background, is left as it is."""
    left, top, right, bottom = placement.to_frame([0, 0, size[1], size[0]]).tolist()
    across, down = classes.shape[1] / (right - left), classes.shape[0] / (bottom - top)
    extent = (-left * across, -top * down, (picture.width - left) * across, (picture.height - top) * down)
    present, places = np.unique(classes, return_inverse=True)
    palette = np.array([(*_colour(index), 128 if index else 0) for index in present.tolist()], np.uint8)
    layer = Image.fromarray(palette[places.reshape(classes.shape)]).transform(
        picture.size, Image.Transform.EXTENT, extent
    )
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def save_picture(picture: Image.Image, path: Path) -> None:
    picture.save(file := io.BytesIO(), Image.registered_extensions()[path.suffix.lower()])
    write_files({path: file.getvalue()})
