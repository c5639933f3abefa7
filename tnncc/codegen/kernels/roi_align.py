"""Pooling over boxes. `roi_align.pxi` places the samples, and vectors run along the channels."""

import math

import numpy as np

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.emit.vectors import Vectors, literal
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import variable
from tnncc.ir.ops.roi_align import MOST_SAMPLES, RoiAlign

_VECTORS = 8  # of channels, for each time that a sample is placed


@generates(RoiAlign)
def roi_align(code: Kernel, op: RoiAlign, y: MemRef, x: MemRef, boxes: MemRef, images: MemRef) -> None:
    """Each item of work is a row of one box's bins."""
    code.library.headers.add("roi_align")
    v, (count, channels, height, width) = Vectors(code, "f32"), y.shape
    for box, row in code.shared([Loop("box", count), Loop("row", height)]):
        image = code.index("image", f"clamp_index({images.at(box)[0]}, {x.shape[0]})")
        for name, first, bins in (("down", 1, height), ("across", 0, width)):
            ends = ", ".join(f"{boxes.at(box, side)[0]} * <float>{literal(op.scale)}" for side in (first, first + 2))
            code.let("Bins", name, f"bins_between({ends}, {bins}, {op.samples}, {MOST_SAMPLES}, {op.half_pixel})")
        samples = code.let("int", "samples", "down.samples * across.samples")
        start = v("splat", f"{literal(-math.inf)} if {samples} else 0") if op.kind == "max" else v.constant(0)
        for column, channel in code.tiles([Loop("column", width), Loop("channel", channels, _VECTORS * v.lanes)]):
            chunks = list(v.chunks(channel.size))
            sums = v.start("acc", len(chunks), start)
            with code.loop("i", variable("down.samples")) as i, code.loop("j", variable("across.samples")) as j:
                code.let("Sample", "rows", f"sample_of(down, {row.start}, {i}, {x.shape[2]})")
                code.let("Sample", "columns", f"sample_of(across, {column.start}, {j}, {x.shape[3]})")
                for a, b in np.ndindex(2, 2):
                    cell = x.at(image, channel, variable(f"rows.cells[{a}]"), variable(f"columns.cells[{b}]"))
                    cell = code.pointer("cell", cell)
                    weight = v.let("weight", v("splat", f"rows.weights[{a}] * columns.weights[{b}]"))
                    for acc, (offset, length) in zip(sums, chunks):
                        value = v.load(cell + offset, length)
                        largest = v("max", acc, v("mul", weight, value))
                        code.line(f"{acc} = {largest if op.kind == 'max' else v('fma', weight, value, acc)}")
            if op.kind == "mean":
                share = v.let("share", v("splat", f"<float>1 / max({samples}, 1)"))
                sums = [v("mul", acc, share) for acc in sums]
            v.store(y.at(box, channel, row, column), sums, channel.size)
