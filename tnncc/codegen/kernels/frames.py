"""The vector half of the frame kernel. `frames.pxi` gathers the bytes around each pixel, and calls these functions."""

from collections.abc import Callable, Sequence

from tnncc.codegen.emit.functions import INDEX, Function, Library
from tnncc.codegen.emit.shuffles import gather
from tnncc.codegen.emit.tensors import C_TYPES, Pointer
from tnncc.codegen.emit.tracing import Traced, variables_of
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, variable
from tnncc.ir.lanes import Lanes
from tnncc.ir.pixels import YUV_MATRICES, PictureInput, Pixel, YuvMatrix, from_yuv, mixed
from tnncc.ir.types import BYTES

_RUN = 256  # pixels that are gathered at a time

Sides = Callable[[Vectors, str, str], list[Pixel]]  # from a run's two vectors of words, the left pixels and the right


def frame_functions(library: Library, picture: PictureInput) -> str:
    """All that `frames.pxi` needs to know of the model. An input of any type but bytes is written as float32."""
    element = Pointer("y", picture.dtype if picture.dtype in BYTES else "f32", writable=True)

    def packed(v: Vectors, *sides: str) -> list[Pixel]:
        colours = [[_number(v, f"byte_at({words}, shifts[{i}])") for i in range(3)] for words in sides]
        if picture.channels == 4:
            for pixel, words in zip(colours, sides):
                pixel.append(_number(v, f"byte_at({words}, 24)").at_least(_loaded(v, v("splat", "opaque"))))
        return list(colours)

    def yuv(v: Vectors, luma: str, chroma: str) -> list[Pixel]:
        sides = []
        alpha = [_loaded(v, v.constant(255))] if picture.channels == 4 else []
        matrix = [_loaded(v, v("splat", f"matrix[{i}]")) for i in range(len(YuvMatrix._fields))]
        for side, words in enumerate((chroma, f"next_chroma({chroma}, places)")):
            blue, red = (_number(v, f"centred_byte_at({words}, shifts[{i}])") for i in (0, 1))
            sides.append([*from_yuv(_number(v, f"byte_at({luma}, {8 * side})"), blue, red, matrix), *alpha])
        return list(sides)

    functions = {
        "mix_packed": _mix_columns(library, packed),
        "mix_yuv": _mix_columns(library, yuv),
        "mix_rows": _mix_rows(library, picture, element),
        "fill_pixels": _fill(library, picture, element),
    }
    numbers = {"RUN": _RUN, "CHANNELS": picture.channels, "PIXEL_STEP": 1 if picture.is_planar else picture.channels}
    enum = "\n    ".join(["cdef enum:", *(f"{name} = {number}" for name, number in numbers.items())])
    head = [f"ctypedef {C_TYPES[element.dtype]} Element", enum, _matrices(), 'include "frames.pxi"']
    return "\n\n\n".join([*head, *(code.finished(name).text() for name, code in functions.items())])


def _matrices() -> str:
    """A constant table, in the order that a format's flags number them."""
    rows = ", ".join("{" + ", ".join(map(str, matrix)) + "}" for matrix in YUV_MATRICES.values())
    declaration = f"const float YUV_MATRICES[{len(YUV_MATRICES)}][{len(YuvMatrix._fields)}]"
    return "\n    ".join(["cdef extern from *:", f'"static {declaration} = {{{rows}}};"', declaration])


def _writer(library: Library, element: Pointer) -> tuple[Function, Vectors]:
    """A function that writes `count` pixels at `y`, whose channels lie `plane` apart if they are in planes."""
    code = Function(library, "pixels")
    code.pointer_parameter("y", element)
    code.parameter(INDEX, "plane")
    code.parameter(INDEX, "count")
    return code, Vectors(code, "f32")


def _loaded(v: Vectors, value: str) -> Lanes:
    return Traced(v.code.fresh(v.ctype, value))


def _number(v: Vectors, integers: str) -> Lanes:
    return _loaded(v, v("from_i32", integers))


def _mix_columns(library: Library, sides: Sides) -> Function:
    """Rows and columns are mixed apart. In one loop, each result waits for too long a chain of instructions."""
    code = Function(library, "columns")
    v, ints = Vectors(code, "f32"), Vectors(code, "i32")
    levels = code.pointer_parameter("levels", Pointer("", "f32", writable=True))
    code.parameter(INDEX, "count")
    code.parameter("const Run*", "run")
    columns, across = (code.pointer_parameter(x.base, x) for x in (Pointer("columns", "i32"), Pointer("across", "f32")))
    code.let("float", "opaque", "run.opaque")
    code.let("int[3]", "shifts", "run.shifts")
    code.let(f"float[{len(YuvMatrix._fields)}]", "matrix", "run.matrix")
    with code.loop("x", variable("count"), step=v.lanes) as x:
        ints.let("places", ints.load(columns + x, v.lanes))
        words = (ints.let(f"words{i}", ints.load(Pointer(f"run.words[{i}]", "i32") + x, v.lanes)) for i in (0, 1))
        left, right = sides(v, *words)
        row = mixed(left, right, _loaded(v, v.load(across + x, v.lanes)))
        for colour, vector in enumerate(variables_of(v, row)):
            v.store(levels + colour * _RUN + x, [vector], v.lanes)
    return code


def _mix_rows(library: Library, picture: PictureInput, y: Pointer) -> Function:
    code, v = _writer(library, y)
    rows = [code.pointer_parameter(name, Pointer("", "f32")) for name in ("upper", "lower")]
    down = _loaded(v, v("splat", code.parameter("float", "down")))
    with code.loop("x", variable("count"), step=v.lanes) as x:
        colours = range(max(picture.channels, 3))
        upper, lower = ([_loaded(v, v.load(row + i * _RUN + x, v.lanes)) for i in colours] for row in rows)
        _store(v, picture, y, x, picture.finished(mixed(upper, lower, down)))
    return code


def _fill(library: Library, picture: PictureInput, y: Pointer) -> Function:
    code, v = _writer(library, y)
    values = picture.normalised([_loaded(v, v.constant(level)) for level in picture.fill])
    with code.loop("x", variable("count"), step=v.lanes) as x:
        _store(v, picture, y, x, values)
    return code


def _store(v: Vectors, picture: PictureInput, y: Pointer, x: Index, values: Sequence[Lanes]) -> None:
    """A vector of pixels. The last of a run goes through memory, since its length is only known at run time."""
    code, channels, lanes = v.code, picture.channels, v.lanes
    vectors = variables_of(v, values)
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
