"""Every family of kernel cases, by name."""

from attention_cases import ATTENTION
from conv_cases import CONV
from float_cases import FLOAT, MOVES
from int8_cases import INT8_CONV, INT8_OTHER
from run_time_cases import RUN_TIME

FAMILIES = {
    "float_conv": CONV,
    "float_other": FLOAT,
    "moves": MOVES,
    "int8_conv": INT8_CONV,
    "int8_other": INT8_OTHER,
    "run_time": RUN_TIME,
    "attention": ATTENTION,
}
