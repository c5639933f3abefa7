from tnncc.ir.rewrite import fold
from tnncc.passes.manager import pattern_pass

fold_constants = pattern_pass("fold-constants", "Evaluate the ops whose operands are all constants.", [fold])
