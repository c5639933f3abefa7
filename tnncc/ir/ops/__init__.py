"""Every op, and the helpers that build common patterns from them. Importing this registers their names."""

from tnncc.ir.ops.activation import (
    Clip,
    CoarseGelu,
    CoarseSilu,
    Elu,
    Exact,
    Gelu,
    HardSigmoid,
    HardSwish,
    PRelu,
    Relu,
    RoughGelu,
    Sigmoid,
    Silu,
    Softplus,
)
from tnncc.ir.ops.attention import Attention
from tnncc.ir.ops.conv import Conv, ConvTranspose, Dense, MatMul, PackedConv, matmul
from tnncc.ir.ops.detection import Detect, DetectAnchors, decode_boxes
from tnncc.ir.ops.dynamic_sizes import Arange, Sizes, TruePlaces, counted, measured, positions, size_tensor
from tnncc.ir.ops.elementwise import (
    Abs,
    Acos,
    Acosh,
    Add,
    And,
    Asin,
    Asinh,
    Atan,
    Atanh,
    AtLeast,
    AtMost,
    Binary,
    Cast,
    Ceil,
    Convert,
    Cos,
    Cosh,
    Div,
    Elementwise,
    Equal,
    Erf,
    Exp,
    Expm1,
    Floor,
    Less,
    Log,
    Log1p,
    Maximum,
    Minimum,
    Mod,
    Mul,
    Neg,
    Not,
    Or,
    Pow,
    Round,
    Sign,
    Sin,
    Sinh,
    Sqrt,
    Sub,
    Tan,
    Tanh,
    Trunc,
    Where,
)
from tnncc.ir.ops.fused import Map, WithEpilogue
from tnncc.ir.ops.nms import Suppress
from tnncc.ir.ops.norm import BatchNorm, LocalResponseNorm, Softmax, Standardize, group_norm
from tnncc.ir.ops.pool import AveragePool, MaxPool, Pool
from tnncc.ir.ops.quantized import Dequantize, QConv, QRelu, Quantize, Retag, Saturate
from tnncc.ir.ops.random import Uniform
from tnncc.ir.ops.recurrent import PackedRecurrent, RecurInPanels, Recurrent
from tnncc.ir.ops.reduce import ArgReduce, CumulativeSum, Reduce, Statistic, reduction
from tnncc.ir.ops.resize import Resample, Resize, resample
from tnncc.ir.ops.roi_align import RoiAlign
from tnncc.ir.ops.scatter import Scatter
from tnncc.ir.ops.shape import (
    Broadcast,
    Concat,
    Copy,
    Gather,
    Interleave,
    Pad,
    Reshape,
    Slice,
    Steps,
    Transpose,
    between,
    concat,
    crop_negative_pads,
    depth_to_space,
    flatten,
    pad_with,
    per_channel,
    pick,
    positive_axis,
    reshape,
    shuffle_channels,
    sliced,
    space_to_depth,
    split,
    squeeze,
    stack,
    take,
    tile,
    unsqueeze,
)
from tnncc.ir.ops.strips import Strips
