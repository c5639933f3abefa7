"""The passes, in the order that they run."""

from tnncc.errors import Error
from tnncc.passes.assign_layouts import assign_layouts
from tnncc.passes.calibrate import calibrate
from tnncc.passes.canonicalize import canonicalize
from tnncc.passes.choose_tiles import choose_tiles
from tnncc.passes.dce import dce
from tnncc.passes.decompose import decompose
from tnncc.passes.expand_int8 import expand_int8
from tnncc.passes.fold_constants import fold_constants
from tnncc.passes.fuse_attention import fuse_attention
from tnncc.passes.fuse_conv_bias import fuse_conv_bias
from tnncc.passes.fuse_elementwise import fuse_elementwise
from tnncc.passes.fuse_epilogues import fuse_activations, fuse_residuals
from tnncc.passes.fuse_quantized import fuse_quantized
from tnncc.passes.fuse_reductions import fuse_reductions
from tnncc.passes.fuse_strips import fuse_strips
from tnncc.passes.infer_shapes import infer_shapes
from tnncc.passes.integer_products import integer_products
from tnncc.passes.lower_int8 import lower_int8
from tnncc.passes.lower_precision import lower_precision
from tnncc.passes.manager import Pass
from tnncc.passes.merge_blob_scales import merge_blob_scales
from tnncc.passes.mixed_precision import promote_noisiest
from tnncc.passes.pack_weights import pack_weights
from tnncc.passes.plan_memory import plan_memory
from tnncc.passes.select_kernels import select_kernels
from tnncc.passes.share_indices import share_indices
from tnncc.passes.simplify_loops import simplify_loops
from tnncc.passes.sink_views import sink_views
from tnncc.passes.specialize import specialize

# Knows nothing of the target. The TNN writer takes the graph from here, or after QUANTIZE.
SIMPLIFY = [
    infer_shapes,
    dce,
    fold_constants,
    canonicalize,
    simplify_loops,
    sink_views,
    fuse_quantized,
    fuse_conv_bias,
    canonicalize,
]

QUANTIZE = [calibrate, merge_blob_scales, promote_noisiest, lower_int8]

LOWER = [
    integer_products,
    expand_int8,
    fuse_attention,
    decompose,
    specialize,
    sink_views,
    simplify_loops,
    share_indices,
    lower_precision,
    fuse_activations,
    fuse_elementwise,
    fuse_residuals,
    fuse_reductions,
    # Each of these decides one thing, and reads what those before it decided.
    select_kernels,
    fuse_strips,
    assign_layouts,
    choose_tiles,
    pack_weights,
    plan_memory,
]

PASSES = {step.name: step for step in (*SIMPLIFY, *QUANTIZE, *LOWER)}


def named(names: str) -> list[Pass]:
    """The passes of a comma-separated list."""
    wanted = [name.strip() for name in names.split(",") if name.strip()]
    if unknown := [name for name in wanted if name not in PASSES]:
        raise Error(f"there is no pass called {', '.join(map(repr, unknown))}: choose from {', '.join(PASSES)}")
    return [PASSES[name] for name in wanted]
