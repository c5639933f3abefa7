"""The layers that end a detector."""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.tnn.detection_layers import BOX_CODES
from tnncc.formats.tnn.writing.draft import Blob, Draft, Line, counted, key_of, layer_of, reshape_params, writes
from tnncc.ir import ops
from tnncc.ir.graph import Node
from tnncc.ir.ops.detection import DetectAnchors


@writes(ops.Detect)
def _detection_output(d: Draft, node: Node[ops.Detect]) -> Blob:
    """The boxes are decoded already, so they are offsets from priors of zero."""
    op, (boxes, scores) = node.op, node.operands
    zeros = np.zeros((1, 2, boxes.shape[1] * 4, 1), np.float32)
    inputs = [d.layer(node, "Reshape", *reshape_params((0, -1, 1, 1)), inputs=[x]) for x in node.operands]
    coding = (scores.shape[2], boxes.shape[2] == 1, op.background, 1, key_of(BOX_CODES, "corner"))
    limits = (op.keep, op.score_threshold, op.overlap_threshold, op.candidates, op.eta)
    priors = Blob(f"{node.name}.priors", zeros.shape, data=zeros)
    return d.layer(node, "DetectionOutput", *coding, *limits, inputs=[*inputs, priors])


@writes(DetectAnchors)
def _detection_post_process(d: Draft, node: Node[DetectAnchors]) -> Blob:
    op, (offsets, scores, anchors) = node.op, node.operands
    if not anchors.is_constant:
        raise UnsupportedError("with anchors that are only known at run time")
    inputs = []
    for x in (offsets, scores):
        transposed = d.layer(node, "Permute", *counted((1, 0)), inputs=[x])
        inputs.append(d.layer(node, "Reshape", *reshape_params((1, *x.shape[::-1], 1)), inputs=[transposed]))
    column = (1, op.keep, 1, 1)
    shapes = {"boxes": (1, op.keep, 4, 1), "labels": column, "scores": column, "count": (1, 1, 1, 1)}
    *parts, count = outputs = [Blob(f"{node.name}.{role}", shape) for role, shape in shapes.items()]
    limits = (op.keep, 1, op.keep, 0, op.score_threshold, op.overlap_threshold, scores.shape[1])
    params = (*limits, *op.scales, 1, *anchors.shape)
    d.add(Line("DetectionPostProcess", layer_of(node), inputs, outputs, params, {"weights": anchors.data}))

    def constant(role: str, values: np.ndarray) -> Blob:
        return Blob(f"{node.name}.{role}", column, data=values.astype(np.float32).reshape(column))

    # TNN leaves in the unused rows whatever was there.
    rows = d.layer(node, "Concat", 2, inputs=[*parts, constant("ones", np.ones(op.keep))])
    used = d.layer(node, "Less", -1, inputs=[constant("places", np.arange(op.keep)), count])
    rows = d.layer(node, "Where", inputs=[rows, constant("zeros", np.zeros(op.keep)), used])
    return d.layer(node, "Reshape", *reshape_params(node.shape), inputs=[rows])
