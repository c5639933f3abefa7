"""The numpy reference of the frame kernel, for the tools and for calibration, which have no package yet."""

import numpy as np

from tnncc.ir.lanes import NumpyLanes
from tnncc.ir.pixels import YUV_MATRICES, PictureInput, Pixel, Preprocessing, from_yuv, mixed
from tnncc.ir.types import Array, DType, Shape
from tnncc.runtime.frames import PACKED_YUV, YUV, Frame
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


def _yuv_planes(frame: Frame) -> list[Array]:
    """Y, U and V, each with a sample for every pixel."""
    name, height, width = frame.format, frame.height, frame.pixels.shape[1]
    if name in PACKED_YUV:
        even_bytes, odd_bytes = np.moveaxis(frame.pixels, 2, 0)
        luma, chroma = (even_bytes, odd_bytes) if name == "yuyv" else (odd_bytes, even_bytes)
        return [luma, *(chroma[:, first::2].repeat(2, 1) for first in (0, 1))]
    chroma, half = frame.pixels[height:], (height // 2, width // 2)
    u, v = chroma.reshape(2, *half) if name == "i420" else np.moveaxis(chroma.reshape(*half, 2), 2, 0)
    if name == "nv21":
        u, v = v, u
    return [frame.pixels[:height, :, 0], *(plane.repeat(2, 0).repeat(2, 1) for plane in (u, v))]


def _upright_planes(frame: Frame) -> list[Array]:
    planes = _yuv_planes(frame) if frame.format in YUV else np.moveaxis(frame.pixels, 2, 0)
    return [np.rot90(plane, -frame.camera.turns) for plane in planes]


def _pixels(frame: Frame, upright: list[Array], rows: Array, columns: Array, channels: int) -> Pixel:
    own = [plane[rows[:, None], columns] for plane in upright]
    name, opaque = frame.format, np.full(own[0].shape, 255)
    if name in YUV and channels > 1:
        y, u, v = map(NumpyLanes, (own[0], own[1] - 128.0, own[2] - 128.0))
        matrix = YUV_MATRICES[frame.camera.colorspace, frame.camera.full_range]
        return [*from_yuv(y, u, v, list(map(NumpyLanes, matrix))), NumpyLanes(opaque)][:channels]
    colours = [own[name.index(colour) if name not in ("gray", *YUV) else 0] for colour in "rgb"]
    return list(map(NumpyLanes, [*colours, own[3] if len(own) == 4 else opaque][: max(channels, 3)]))


def fitted(frame: Frame, picture: PictureInput, height: int, width: int) -> Array:
    """One image of the input, in its own layout, as float32."""
    placement = Placement.of(frame.region, (height, width), picture.steps.resize)
    (columns, *sides, across), (rows, *ends, down) = _taps(placement, 0, width), _taps(placement, 1, height)
    upright = _upright_planes(frame)
    pairs = ([_pixels(frame, upright, row, column, picture.channels) for column in sides] for row in ends)
    upper, lower = (mixed(left, right, NumpyLanes(across)) for left, right in pairs)
    inside = picture.finished(mixed(upper, lower, NumpyLanes(down[:, None])))
    planes = np.empty((picture.channels, height, width), np.float32)
    for plane, fill, values in zip(planes, picture.normalised(list(map(NumpyLanes, picture.fill))), inside):
        plane[:] = fill.values  # type: ignore[attr-defined]
        plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = values.values  # type: ignore[attr-defined]
    return planes if picture.is_planar else planes.transpose(1, 2, 0)
