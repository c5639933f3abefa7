"""The numpy reference of the frame kernel, for the tools and for calibration, which have no package yet."""

import numpy as np

from tnncc.ir.lanes import NumpyLanes
from tnncc.ir.pixels import PictureInput, Pixel, Preprocessing, from_yuv, mixed
from tnncc.ir.types import Array, DType, Shape
from tnncc.runtime.frames import YUV, Frame
from tnncc.runtime.image import channel_axis
from tnncc.runtime.placement import Placement


def picture_input(steps: Preprocessing, shape: Shape, dtype: DType) -> PictureInput | None:
    return PictureInput(steps, shape[axis], axis == 1, dtype) if (axis := channel_axis(shape)) else None


def _taps(placement: Placement, axis: int, length: int) -> tuple[Array, Array, Array, Array]:
    """Along x or y: the input's places that the frame covers, the two pixels around each, and the second's share."""
    (start, stop), (first, last) = placement.region[axis::2], placement.box[axis::2]
    places = np.arange(max(first, 0), min(last, length))
    exact = np.clip((places - first + 0.5) * ((stop - start) / (last - first)) - 0.5, 0, stop - start - 1)
    before = exact.astype(np.int64)
    return places, start + before, np.minimum(start + before + 1, stop - 1), (exact - before).astype(np.float32)


def _pixels(frame: Frame, rows: Array, columns: Array, channels: int) -> Pixel:
    own, name = frame.pixels[rows[:, None], columns], frame.format
    opaque = np.full(own.shape[:2], 255)
    if name in YUV and channels > 1:
        chroma, half = frame.pixels[frame.height :], (frame.height // 2, frame.pixels.shape[1] // 2)
        planes = chroma.reshape(2, *half) if name == "i420" else np.moveaxis(chroma.reshape(*half, 2), 2, 0)
        u, v = planes[:: -1 if name == "nv21" else 1, rows[:, None] // 2, columns // 2]
        return [*from_yuv(*map(NumpyLanes, (own[..., 0], u - 128.0, v - 128.0))), NumpyLanes(opaque)][:channels]
    colours = [own[..., name.index(colour) if own.shape[2] > 1 else 0] for colour in "rgb"]
    return list(map(NumpyLanes, [*colours, own[..., 3] if own.shape[2] == 4 else opaque][: max(channels, 3)]))


def fitted(frame: Frame, picture: PictureInput, height: int, width: int) -> Array:
    """One image of the input, in its own layout, as float32."""
    placement = Placement.of(frame.region, (height, width), picture.steps.resize)
    (columns, *sides, across), (rows, *ends, down) = _taps(placement, 0, width), _taps(placement, 1, height)
    pairs = ([_pixels(frame, row, column, picture.channels) for column in sides] for row in ends)
    upper, lower = (mixed(left, right, NumpyLanes(across)) for left, right in pairs)
    inside = picture.finished(mixed(upper, lower, NumpyLanes(down[:, None])))
    planes = np.empty((picture.channels, height, width), np.float32)
    for plane, fill, values in zip(planes, picture.normalised(list(map(NumpyLanes, picture.fill))), inside):
        plane[:] = fill.values  # type: ignore[attr-defined]
        plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = values.values  # type: ignore[attr-defined]
    return planes if picture.is_planar else planes.transpose(1, 2, 0)
