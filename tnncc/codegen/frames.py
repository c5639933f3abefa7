"""The vector half of the frame kernel. `frames.pxi` gathers the bytes around each pixel, and calls these functions."""

import itertools
from collections.abc import Callable, Sequence

from tnncc.codegen.code import INDEX, Function, Library
from tnncc.codegen.shuffles import gather
from tnncc.codegen.tensor import C_TYPES, Pointer
from tnncc.codegen.vectors import Vectors
from tnncc.ir.index import Index, variable
from tnncc.ir.lanes import Lanes
from tnncc.ir.pixels import PictureInput, Pixel, from_yuv
from tnncc.ir.types import BYTES

Byte = Callable[[int, object], Lanes]  # from one of the four rows of words, the byte that starts at some bit


def frame_functions(library: Library, picture: PictureInput) -> str:
    """All that `frames.pxi` needs to know of the model. An input of any type but bytes is written as float32."""
    element = Pointer("y", picture.dtype if picture.dtype in BYTES else "f32", writable=True)

    def packed(byte: Byte, v: Vectors) -> list[Pixel]:
        opaque = _Spelled(v, v("splat", "opaque"))
        colours = [[byte(corner, f"shifts[{i}]") for i in range(3)] for corner in range(4)]
        return [[*rgb, byte(i, 24).at_least(opaque)] if picture.channels == 4 else rgb for i, rgb in enumerate(colours)]

    def yuv(byte: Byte, v: Vectors) -> list[Pixel]:
        alpha = [_Spelled(v, v.constant(255))] * (picture.channels == 4)
        return [
            [*from_yuv(byte(row, 8 * side), *(byte(2 + row, f"shifts[{i}] + {16 * side}") for i in (0, 1))), *alpha]
            for row, side in itertools.product((0, 1), (0, 1))
        ]

    functions = {
        "blend_packed": _blend(library, picture, element, packed),
        "blend_yuv": _blend(library, picture, element, yuv),
        "fill_pixels": _fill(library, picture, element),
    }
    head = f"ctypedef {C_TYPES[element.dtype]} Element\n\ncdef enum:\n    CHANNELS = {picture.channels}\n"
    head += f"    PIXEL_STEP = {1 if picture.is_planar else picture.channels}"
    return "\n\n\n".join(
        [head, 'include "frames.pxi"', *(code.finished(name).text() for name, code in functions.items())]
    )


class _Spelled(Lanes):
    """Writes a line for each primitive."""

    def __init__(self, v: Vectors, value: str) -> None:
        self.v, self.name = v, v.code.fresh(v.ctype, value)

    def primitive(self, name: str, *operands: Lanes | float) -> "_Spelled":
        texts = (x.name if isinstance(x, _Spelled) else self.v.constant(x) for x in operands)  # type: ignore[arg-type]
        return _Spelled(self.v, self.v(name, *texts))


def _writer(library: Library, element: Pointer) -> tuple[Function, Vectors]:
    """A function that writes `count` pixels at `y`, whose channels lie `plane` apart if they are in planes."""
    code = Function(library, "pixels")
    code.pointer_parameter("y", element)
    code.parameter(INDEX, "plane")
    code.parameter(INDEX, "count")
    return code, Vectors(code, "f32")


def _blend(
    library: Library, picture: PictureInput, y: Pointer, corners: Callable[[Byte, Vectors], list[Pixel]]
) -> Function:
    code, v = _writer(library, y)
    code.parameter("const Run*", "run")
    code.parameter("const float*", "across")
    code.let("float", "opaque", "run.opaque")
    code.let("int[3]", "shifts", "run.shifts")
    ints, down = Vectors(code, "i32"), _Spelled(v, v("splat", "run.down"))
    with code.loop("x", variable("count"), step=v.lanes) as x:
        words = [ints.let(f"words{i}", ints.load(Pointer(f"run.words[{i}]", "i32") + x, v.lanes)) for i in range(4)]

        def byte(row: int, bit: object) -> Lanes:
            return _Spelled(v, v("from_i32", f"byte_at({words[row]}, {bit})"))

        across = _Spelled(v, v.load(Pointer("across", "f32") + x, v.lanes))
        _store(v, picture, y, x, picture.blended(corners(byte, v), across, down))
    return code


def _fill(library: Library, picture: PictureInput, y: Pointer) -> Function:
    code, v = _writer(library, y)
    values = picture.normalised([_Spelled(v, v.constant(level)) for level in picture.fill])
    with code.loop("x", variable("count"), step=v.lanes) as x:
        _store(v, picture, y, x, values)
    return code


def _store(v: Vectors, picture: PictureInput, y: Pointer, x: Index, values: Sequence[Lanes]) -> None:
    """A vector of pixels. The last of a run goes through memory, since its length is only known at run time."""
    code, channels, lanes = v.code, picture.channels, v.lanes
    vectors = [value.name for value in values if isinstance(value, _Spelled)]
    if picture.is_planar:
        parts = [(y + x + channel * variable("plane"), [vector], 1) for channel, vector in enumerate(vectors)]
    else:
        planes = Pointer(code.array("float", "planes", channels * lanes), "f32", writable=True)
        v.store(planes, vectors, channels * lanes)
        order = [channel * lanes + lane for lane in range(lanes) for channel in range(channels)]
        woven = gather(v, planes, [order[start : start + lanes] for start in range(0, len(order), lanes)])
        parts = [(y + x * channels, woven, channels)]
    with code.block(f"if {x + lanes} <= count"):
        for target, own, width in parts:
            v.store(target, own, width * lanes)
    with code.block("else"):
        last = Pointer(code.array(C_TYPES[y.dtype], "last", channels * lanes), y.dtype, writable=True)
        for target, own, width in parts:
            v.store(last, own, width * lanes)
            code.line(f"memcpy({target}, {last}, {(variable('count') - x) * width * y.itemsize})")
