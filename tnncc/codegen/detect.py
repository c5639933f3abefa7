"""Non-maximum suppression. The work is in `detect.pxi`."""

from tnncc.codegen.code import Loop
from tnncc.codegen.kernel import Kernel, generates
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.vectors import literal
from tnncc.ir.ops.detection import Detect


@generates(Detect)
def detect(code: Kernel, op: Detect, y: Tensor, boxes: Tensor, scores: Tensor) -> None:
    code.library.headers.add("detect")
    pointers = (y.pointer, boxes.pointer, scores.pointer, code.scratch())
    sizes = (*scores.shape, boxes.shape[2], max(op.background, -1), op.most_candidates(scores.shape[1]), op.keep)
    thresholds = map(literal, (op.score_threshold, op.overlap_threshold, op.eta))
    for _ in code.shared([Loop("once", 1)]):
        code.line(f"detect({', '.join(map(str, [*pointers, *sizes, *thresholds]))})")
