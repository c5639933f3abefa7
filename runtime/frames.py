"""Callers' pictures, checked and described for the kernel that reads them where they lie."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .geometry import clip_edge
from .placement import Array, Box, Placement

# With the bytes of a pixel in the first plane. Their order is that of `frames.pxi`, and of the C header.
FORMATS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "gray": 1, "nv12": 1, "nv21": 1, "i420": 1, "yuyv": 2, "uyvy": 2}
PLANAR_YUV, PACKED_YUV = ("nv12", "nv21", "i420"), ("yuyv", "uyvy")
YUV = PLANAR_YUV + PACKED_YUV
COLORSPACES = ("bt601", "bt709")
_FULL_RANGE_SHIFT, _COLORSPACE_SHIFT, _TURNS_SHIFT = 8, 9, 10  # of the flags in a C frame's format
_BY_CHANNELS = {1: "gray", 3: "rgb", 4: "rgba"}
_LONGEST_SIDE = 1 << 24


class _Described(ctypes.Structure):
    """`Frame` in `kernels.h`."""

    _fields_ = (
        ("format", ctypes.c_int),
        ("width", ctypes.c_int),
        ("height", ctypes.c_int),
        ("planes", ctypes.c_size_t * 3),
        ("pitches", ctypes.c_ssize_t * 3),
        ("region", ctypes.c_int64 * 4),
    )


class FrameBatch(ctypes.Structure):
    """As in `kernels.h`."""

    _fields_ = (
        ("frames", ctypes.POINTER(_Described)),
        ("placements", ctypes.POINTER(ctypes.c_int64)),
        ("count", ctypes.c_ssize_t),
        ("height", ctypes.c_ssize_t),
        ("width", ctypes.c_ssize_t),
        ("input", ctypes.c_size_t),
    )


class Camera(NamedTuple):
    """A frame's colour encoding and orientation."""

    colorspace: str = "bt601"
    full_range: bool = False
    turns: int = 0  # quarter turns clockwise, which bring it upright

    @classmethod
    def of(cls, colorspace: str, full_range: bool, rotation: int) -> Camera:
        if colorspace not in COLORSPACES:
            raise ValueError(f"there is no colorspace {colorspace!r}: choose from {', '.join(COLORSPACES)}")
        if rotation not in range(-360, 361, 90):
            raise ValueError(f"rotation is in degrees clockwise, and must be 0, 90, 180 or 270, not {rotation!r}")
        return cls(colorspace, bool(full_range), int(rotation) // 90 % 4)

    @property
    def flags(self) -> int:
        colorspace = COLORSPACES.index(self.colorspace)
        return self.full_range << _FULL_RANGE_SHIFT | colorspace << _COLORSPACE_SHIFT | self.turns << _TURNS_SHIFT


_PLAIN_CAMERA = Camera()


class Frame(NamedTuple):
    pixels: Array  # rows, columns and channels, as stored. Rows of chroma follow the others
    format: str
    height: int  # as stored
    region: Box  # of the upright frame
    camera: Camera

    @classmethod
    def of(
        cls, picture: Any, format: str | None, region: Sequence[float] | None, camera: Camera = _PLAIN_CAMERA
    ) -> Frame:
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8:
            raise TypeError(f"a picture must be uint8 in 0..255, not {pixels.dtype}; pass other arrays to run()")
        if format is not None and format not in FORMATS:
            raise ValueError(f"there is no format {format!r}: choose from {', '.join(FORMATS)}")
        given, pixels = pixels.shape, pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.ndim != 3 or not pixels.size or max(given) > _LONGEST_SIDE:
            raise ValueError(f"the picture has shape {given}, and not (height, width, channels)")
        rows, width, channels = pixels.shape
        format = format or _BY_CHANNELS.get(channels, "rgb")
        if channels != FORMATS[format]:
            raise ValueError(f"the picture has shape {given}, but {format} has {FORMATS[format]} channels")
        if format in PACKED_YUV and width % 2:
            raise ValueError(f"the picture has shape {given}, but {format} has an even width")
        if format in PLANAR_YUV and (rows % 3 or width % 2):
            raise ValueError(f"the picture has shape {given}, but {format} has (height * 3 / 2, width), both even")
        # Two rows of I420's chroma make one of the array, so they are only evenly spaced if that has no gaps.
        if format == "i420" or pixels.strides[1] != channels or (channels > 1 and pixels.strides[2] != 1):
            pixels = np.ascontiguousarray(pixels)
        height = rows // 3 * 2 if format in PLANAR_YUV else rows
        upright = (height, width) if camera.turns % 2 else (width, height)
        return cls(pixels, format, height, Box(0, 0, *upright) if region is None else _part(region, *upright), camera)

    def described(self) -> _Described:
        pitch, width, start = self.pixels.strides[0], self.pixels.shape[1], self.pixels.ctypes.data
        planes, pitches = [start], [pitch]
        if self.format == "i420":
            planes += [start + self.height * pitch, start + self.height * pitch * 5 // 4]
            pitches += [pitch // 2] * 2
        elif self.format in PLANAR_YUV:
            planes, pitches = [start, start + self.height * pitch], [pitch] * 2
        format = list(FORMATS).index(self.format) | self.camera.flags
        return _Described(format, width, self.height, tuple(planes), tuple(pitches))


def _part(region: Sequence[float], width: int, height: int) -> Box:
    """The whole pixels that it touches. A detector's box may well reach over an edge."""
    if np.shape(region) != (4,) or not np.isfinite(region).all():
        raise ValueError(f"a region is four numbers (left, top, right, bottom), not {region}")
    whole = [*map(math.floor, region[:2]), *map(math.ceil, region[2:])]
    box = Box(*map(clip_edge, whole, (width, height, width, height)))
    if min(box.size) < 1:
        edges = ", ".join(f"{edge:g}" for edge in region)
        raise ValueError(f"the region ({edges}), as (left, top, right, bottom), has none of the {width}x{height} frame")
    return box


def frames_of(pictures: Any, format: str | None, regions: Any, camera: Camera) -> list[Frame]:
    """One picture or region goes with each of several of the other."""
    if not isinstance(pictures, list | tuple):
        pictures = array if (array := np.asarray(pictures)).ndim == 4 else [array]
    regions = [regions] if regions is None or np.ndim(regions) < 2 else regions
    count = max(len(pictures), len(regions))
    if {len(pictures), len(regions)} - {1, count} or not (len(pictures) and len(regions)):
        raise ValueError(f"got {len(pictures)} pictures for {len(regions)} regions")
    return [Frame.of(pictures[i % len(pictures)], format, regions[i % len(regions)], camera) for i in range(count)]


def mismatch(frames: Sequence[Frame], batch: int, wanted: tuple[int, int, int], resizes: bool, converts: bool) -> str:
    """Why these cannot fill an input of this batch, height, width and channels, if they cannot."""
    for frame in frames:
        size, channels = frame.region.size, frame.pixels.shape[2]
        if size != wanted[:2] and not resizes:
            advice = f"resize it to {wanted[1]}x{wanted[0]} first, or compile with --resize"
        elif channels != wanted[2] and not converts:
            advice = f"convert it to {({1: 'grey', 3: 'RGB', 4: 'RGBA'})[wanted[2]]} first, or name its format"
        else:
            continue
        given = f"the picture has shape {(*size, channels)}"
        return f"{given}, but the model takes {wanted} (height, width, channels): {advice}"
    if len(frames) != batch:
        return f"got {len(frames)} pictures, but the model takes {batch} at a time: --input-shape gives other batches"
    return ""


def batch_of(frames: Sequence[Frame], placements: Sequence[Placement], size: Sequence[int], input: Array) -> FrameBatch:
    """What the kernel needs to write an `input` of this height and width."""
    described = (_Described * len(frames))(*(frame.described() for frame in frames))
    edges = [edge for placement in placements for box in placement for edge in box]
    return FrameBatch(described, (ctypes.c_int64 * len(edges))(*edges), len(frames), *size, input.ctypes.data)
