"""Depthwise convolution."""

from tnncc.ir.index import ceil_div
from tnncc.ir.schedule import Depthwise
from tnncc.microkernels.base import MOST_ROWS
from tnncc.microkernels.depthwise import DepthwiseLayer
from tnncc.schedules.problem import Problem
from tnncc.targets.isa import Core

_ENOUGH_PIXELS = 6


def best_schedule(core: Core, layer: DepthwiseLayer) -> Depthwise | None:
    """That of the cheapest microkernel which can compute the layer, if any can."""
    cheapest_first = sorted(core.isa.depthwise_microkernels, key=lambda microkernel: microkernel.cost)
    return next(filter(None, (microkernel.schedule_for(layer) for microkernel in cheapest_first)), None)


def tiled(core: Core, problem: Problem, schedule: Depthwise) -> Depthwise:
    """With a tile that divides the row if a wide one does, and otherwise with the fewest tiles, evened out."""
    row, width = problem.result[3], problem.weights[3]
    inputs_per_pixel = width if problem.dilation[1] > 1 else min(problem.stride[1], width)
    microkernel = core.isa.depthwise_microkernel(schedule.step)
    most = max(1, min(MOST_ROWS, microkernel.most_pixels(core, core.isa.registers, width, inputs_per_pixel)))
    divisors = [pixels for pixels in range(min(_ENOUGH_PIXELS, most), most + 1) if row % pixels == 0]
    return schedule.replace(pixels=divisors[-1] if divisors else ceil_div(row, ceil_div(row, most)))
