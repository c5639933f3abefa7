# cython: language_level=3, cdivision=True, annotation_typing=False
"""Where a frame lands in a model's input, and the way back.

Python imports this file as it is. The C library has it compiled by Cython, with the types in `geometry.pxd`, so the two
cannot disagree. It may therefore use nothing but arithmetic.
"""


def clip_edge(edge: int, size: int) -> int:
    return min(max(edge, 0), size)


def place_box(
    width: int,
    height: int,
    input_width: int,
    input_height: int,
    crops: bool,
    letterboxes: bool,
    at_top_left: bool,
    box: "list[int]",
) -> None:
    """Give `box` the left, top, right and bottom in the input of a frame that is cropped, letterboxed or stretched."""
    scaled_width = input_width
    scaled_height = input_height
    if crops or letterboxes:
        across = float(input_width) / width
        down = float(input_height) / height
        scale = max(across, down) if crops else min(across, down)
        scaled_width = _whole_pixels(width * scale, at_top_left)
        scaled_height = _whole_pixels(height * scale, at_top_left)
    box[0] = 0 if at_top_left else int((input_width - scaled_width) / 2.0)
    box[1] = 0 if at_top_left else int((input_height - scaled_height) / 2.0)
    box[2] = box[0] + scaled_width
    box[3] = box[1] + scaled_height


def _whole_pixels(length: float, rounds_down: bool) -> int:
    """At least 1. YOLOX rounds down, and others round to even."""
    if not rounds_down:  # a double of 2^52 has no bits for a fraction, so the addition rounds
        length = length + 4503599627370496.0 - 4503599627370496.0
    return int(max(length, 1.0))


def frame_coordinate(x: float, box_start: float, box_stop: float, region_start: float, region_stop: float) -> float:
    """Along one axis, from the input's pixels to the frame's."""
    return (x - box_start) * ((region_stop - region_start) / (box_stop - box_start)) + region_start
