"""Which layers run in int8, and which values are rounded to it."""

import difflib
from dataclasses import dataclass

from tnncc.errors import Error
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.sizes import typical
from tnncc.quantization.diagnosis.metrics import are_class_scores
from tnncc.quantization.scheme import Scheme

_LONGEST_SUM = 1 << 15  # products of bytes that leave half of int32 for the bias


@dataclass
class Selection:
    convs: list[Value]
    rounded: set[Value]  # the values that get their own scale and zero point; ops that carry bytes pass those on

    @property
    def observed(self) -> set[Value]:
        return self.rounded | {conv.operands[0] for conv in self.convs}


def is_excluded(node: Value, scheme: Scheme) -> bool:
    return not scheme.exclude.isdisjoint((node.name, *node.layers))


def is_quantizable(node: Value, scheme: Scheme) -> bool:
    if not isinstance(node.op, ops.Conv) or node.op.epilogue or is_excluded(node, scheme):
        return False
    x, weights, bias = node.operands
    is_float = x.type.dtype == "f32" and not x.is_constant
    return is_float and weights.is_constant and bias.is_constant and weights.data[0].size <= _LONGEST_SUM


def carries_bytes(node: Value, scheme: Scheme) -> bool:
    """Whether the op only picks or moves elements, in a way that the scheme lets it do on bytes."""
    op = node.op
    if is_excluded(node, scheme) or any(x.is_constant for x in node.operands):
        return False
    if isinstance(op, ops.MaxPool | ops.Relu | ops.Concat) or scheme.is_tnn_method:
        return isinstance(op, ops.MaxPool | ops.Relu | ops.Concat)
    nearest = isinstance(op, ops.Resize) and op.mode == "nearest" and not op.roi
    return nearest or isinstance(op, ops.Reshape | ops.Transpose | ops.Slice)


def sole_clamp(node: Value) -> Value | None:
    """The ReLU or ReLU6 that is the only reader of `node`, and that TNN so makes part of a convolution."""
    user = node.only_user
    return user if user and user.op in (ops.Relu(), ops.Clip(0, 6)) and not isinstance(node.op, ops.Dense) else None


def check_excluded(graph: Graph, scheme: Scheme) -> None:
    known = {name for node in graph for name in (node.name, *node.layers)}
    for name in sorted(scheme.exclude - known):
        hint = "".join(f"; did you mean '{match}'?" for match in difflib.get_close_matches(name, known, 1))
        raise Error(f"there is no layer '{name}' to exclude{hint}")


def select(graph: Graph, scheme: Scheme) -> Selection:
    check_excluded(graph, scheme)
    convs = [node for node in graph if is_quantizable(node, scheme)]
    if scheme.is_tnn_method:
        return _as_tnn_does(graph, convs, scheme)
    if not scheme.destination.float_results:
        # Rounding a last layer's result suits class scores, but not a detector's or a segmenter's head.
        inner = graph.upstream(conv.operands[0] for conv in convs)
        convs = [conv for conv in convs if conv in inner or _gives_class_scores(conv)]
    return _between_convs(graph, convs, scheme)


def _gives_class_scores(conv: Value) -> bool:
    reader = (sole_clamp(conv) or conv).only_user
    is_pooled = (
        reader is not None and isinstance(reader.op, ops.AveragePool) and typical(reader.type.size) == conv.shape[1]
    )
    return is_pooled or (not is_symbolic(*conv.shape[2:]) and are_class_scores(conv.shape))


def _is_tnn_add(node: Value, scheme: Scheme) -> bool:
    """An Add that TNN's int8 kernels compute correctly: no broadcast, no batch, and no ReLU6 fused before it."""
    if (
        not isinstance(node.op, ops.Add)
        or is_excluded(node, scheme)
        or node.type.rank < 2
        or typical(node.shape[0]) > 1
        or is_symbolic(node.shape[1])
    ):
        return False
    return all(x.shape == node.shape and x.type.dtype == "f32" and not x.is_constant for x in node.operands)


def _as_tnn_does(graph: Graph, convs: list[Value], scheme: Scheme) -> Selection:
    results = {sole_clamp(conv) or conv for conv in convs}
    rounded = results | {conv.operands[0] for conv in convs}
    for node in graph.computed():
        is_image = node.type.dtype == "f32" and node.type.rank >= 2 and not is_symbolic(node.shape[1])
        joins = _is_tnn_add(node, scheme) or (isinstance(node.op, ops.Concat) and carries_bytes(node, scheme))
        if is_image and (joins or (carries_bytes(node, scheme) and node.operands[0] in results)):
            results.add(node)
            rounded |= {node, *node.operands}
    return Selection(convs, rounded)


def _between_convs(graph: Graph, convs: list[Value], scheme: Scheme) -> Selection:
    """Round what int8 convolutions read, and the image that ends each layer between two of them.

    What follows the last convolution, such as a detector's decoding, so stays in float.
    """
    inner = graph.upstream(conv.operands[0] for conv in convs) & graph.downstream(convs)
    wanted = {conv.operands[0] for conv in convs}
    if scheme.destination.float_results:
        wanted |= {node for node in inner if _ends_a_layer(node, scheme) and not _is_float_only(node, convs)}
    else:
        wanted |= {sole_clamp(conv) or conv for conv in convs}
        wanted |= {x for node in inner if _is_tnn_add(node, scheme) for x in (node, *node.operands)}

    # A value that is only moved is rounded at its source.
    rounded = set()
    for node in reversed(list(graph)):
        if node not in wanted:
            continue
        is_moved = node.is_computed and carries_bytes(node, scheme) and not isinstance(node.op, ops.Relu)
        if (
            is_moved
            and all(x.type.rank >= 2 and not is_symbolic(x.shape[1]) and x in inner for x in node.operands)
            and _keeps_channels(node)
        ):
            wanted.update(node.operands)
        else:
            rounded.add(node)
    return Selection(convs, rounded)


def _keeps_channels(node: Value) -> bool:
    x = node.operands[0]
    if isinstance(node.op, ops.Reshape):
        return node.shape[:2] == x.shape[:2]
    if isinstance(node.op, ops.Transpose):
        return node.op.order[1] == 1
    if isinstance(node.op, ops.Concat):
        return node.op.axis == 1
    return isinstance(node.op, ops.Slice) or node.shape[1] == x.shape[1]


def _ends_a_layer(node: Value, scheme: Scheme) -> bool:
    """Whether `node` is an image that is more than a step on the way to the next element-wise op's result."""
    if node.type.rank != 4 or node.type.dtype != "f32" or node.shape[2:] == (1, 1) or is_symbolic(node.shape[1]):
        return False
    if not isinstance(node.op, ops.Conv | ops.Elementwise | ops.BatchNorm | ops.Pool):
        return False
    users = node.users
    if all(isinstance(user.op, ops.Elementwise | ops.BatchNorm) for user in users) and len(users) == 1:
        rivals = [x for x in users[0].operands if x.shape == node.shape and x.only_user and x.is_computed]
        return bool(rivals) and max(rivals, key=lambda x: x.position) is not node
    # Normalisations and the like are sensitive to rounding, and have only float kernels to feed.
    return all(isinstance(u.op, ops.Conv | ops.Elementwise | ops.Pool) or carries_bytes(u, scheme) for u in users)


def _is_float_only(node: Value, convs: list[Value]) -> bool:
    """Whether only convolutions that stay in float read it."""
    return all(isinstance(user.op, ops.Conv) and user not in convs for user in node.users)
