from tnncc.ir.graph import Value
from tnncc.ir.op import Op
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.passes.manager import pattern_pass


@pattern(Op)
def fold(node: Value, rw: Rewriter) -> None:
    if all(operand.is_constant for operand in node.operands):
        rw.replace(node, rw(node.op, *node.operands))  # the builder evaluates an op on constants


fold_constants = pattern_pass("fold-constants", "Evaluate the ops whose operands are all constants.", [fold])
