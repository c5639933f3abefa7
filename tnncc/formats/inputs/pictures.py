"""Picture files, as 8-bit pixels of the size that a model takes."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tnncc import limits
from tnncc.errors import FormatError, LimitError, TnnccWarning
from tnncc.ir.types import Array
from tnncc.runtime.image import picture_shape

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")

_LEAST_DECODED = 4096  # a JPEG with sides of twice this or more is shrunk as it is decoded, to save memory
_NEARLY_BLACK = 4


def read_picture(path: Path, shape: Sequence[int], crop: bool = False) -> Array:
    """Upright uint8 HWC pixels for an input of `shape`: stretched to its size, or cropped at the centre."""
    return resized(open_picture(path, shape), shape, crop)


def _wanted(shape: Sequence[int]) -> tuple[int, int, int]:
    if (wanted := picture_shape(shape)) is None:
        raise FormatError(f"the model's input has shape {list(shape)}, which is not a picture's")
    return wanted


def open_picture(path: Path, shape: Sequence[int], colour: bool = False) -> Image.Image:
    """Upright, with 8 bits for each of the channels that an input of `shape` has, or with `colour` at least three."""
    height, width, channels = _wanted(shape)
    try:
        picture = _decode(path, max(_LEAST_DECODED, height, width))
        if picture.mode.startswith(("I", "F")):  # deep grey, which converting would clip
            picture = _to_eight_bits(picture, path)
        elif picture.mode == "P":  # a palette may hold transparency
            picture = picture.convert("RGBA")
        return picture.convert({1: "RGB" if colour else "L", 3: "RGB", 4: "RGBA"}[channels])
    except (OSError, ValueError, SyntaxError, struct.error) as error:
        raise FormatError(f"cannot read the picture: {getattr(error, 'strerror', None) or error}") from None


def whole_picture(path: Path) -> Image.Image:
    """In RGB, and never shrunk as it is decoded."""
    return open_picture(path, (1, 3, limits.PIXELS, limits.PIXELS))


def resized(picture: Image.Image, shape: Sequence[int], crop: bool) -> Array:
    height, width, channels = _wanted(shape)
    size, method = (width, height), Image.Resampling.BICUBIC
    picture = ImageOps.fit(picture, size, method) if crop else picture.resize(size, method)
    return np.asarray(picture).reshape(height, width, channels)


def _decode(path: Path, least_side: int) -> Image.Image:
    with _our_pixel_limit(), Image.open(path) as picture:
        picture.draft(None, (least_side, least_side))
        picture.load()
        # Damaged EXIF costs at most the orientation. In place, the turn is made before the other tags are read.
        with suppress(struct.error, SyntaxError, TypeError, ValueError):
            ImageOps.exif_transpose(picture, in_place=True)
        return picture


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit is under what a phone's camera takes, and can only be set for the whole process."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.PIXELS
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about tags that we do not read
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            yield
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise LimitError(f"the picture is over the limit of {limits.PIXELS:,} pixels: shrink it first") from None
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def _to_eight_bits(picture: Image.Image, path: Path) -> Image.Image:
    """Floats and a TIFF's int32 do not say which value is white: it is the first usual one that no pixel is over."""
    whites = [65535]
    if picture.mode == "F":
        whites = [1, 255]
    elif (picture.mode, picture.format) == ("I", "TIFF"):
        whites = [255, 65535]
    pixels = np.asarray(picture)
    low, high = pixels.min(), pixels.max()
    found = f"its pixels, of mode {picture.mode}, span {low:g}..{high:g}"
    remedy = "save it with 8 bits, or as the model's input in a .npy"
    if not 0 <= low <= high <= whites[-1]:
        raise FormatError(f"{found}, and not {' or '.join(f'0..{white}' for white in whites)}: {remedy}")
    white = next(white for white in whites if high <= white)
    levels = pixels >> 8 if white == 65535 else np.rint(pixels * (255 // white))
    if high > 0 and levels.max() < _NEARLY_BLACK:
        message = f"{path}: {found}, which is nearly black when {white} is white. If that is wrong, {remedy}"
        warnings.warn(message, TnnccWarning, stacklevel=2)
    return Image.fromarray(levels.astype(np.uint8))
