"""ONNX's element types and stored tensors."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.ir.types import DTYPES, Array, DType, TensorType

_DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.DOUBLE: "f64",
    TensorProto.INT8: "i8",
    TensorProto.UINT8: "u8",
    TensorProto.INT32: "i32",
    TensorProto.INT64: "i64",
    TensorProto.BOOL: "bool",
}
# Inside a graph these stand in for types that the IR lacks, and fp16 models compute in float32.
_STAND_INS: dict[int, DType] = {
    TensorProto.FLOAT16: "f32",
    TensorProto.DOUBLE: "f32",
    TensorProto.INT16: "i32",
    TensorProto.UINT16: "i32",
    TensorProto.UINT32: "i64",
}


def boundary_dtype(code: int) -> DType:
    """The dtype of an input or an output, which must be exactly the model's."""
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"type {code}"
        raise UnsupportedError(f"tensors of {name} are not supported")
    return _DTYPES[code]


def has_stand_in(code: int) -> bool:
    return code in _STAND_INS


def inner_dtype(code: int) -> DType:
    return _STAND_INS.get(code) or boundary_dtype(code)


def own_dtype(code: int) -> np.dtype[np.generic]:
    inner_dtype(code)  # refuses the types that have no stand-in
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def as_inner(array: Array) -> Array:
    dtype = inner_dtype(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    with np.errstate(over="ignore"):
        return array.astype(DTYPES[dtype], copy=False)


def read_tensor(tensor: TensorProto, model: Path | None) -> Array:
    """In its own type."""
    with located(f"tensor '{tensor.name}'"):
        type = TensorType(tuple(tensor.dims), inner_dtype(tensor.data_type))
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                array = _read_external(tensor, model)
            else:
                array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise FormatError(f"its data does not fit its shape {list(tensor.dims)}: {error}") from None
        return array.reshape(type.shape)


def _external_file(location: str, model: Path) -> Path:
    """It must be in the model's folder. If the model is a link, as in Hugging Face's cache, so may its data be."""
    path = (model.parent / location).resolve()
    folders = [model.parent.resolve()]
    if not Path(location).is_absolute() and ".." not in Path(location).parts:
        folders.append(model.resolve().parent)
    if not any(map(path.is_relative_to, folders)):
        raise FormatError(f"its data is said to be in '{location}', which is outside the model's folder")
    return path


def _read_external(tensor: TensorProto, model: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        raise FormatError(f"its data is in '{location}', so the model must be loaded from its path")
    path = _external_file(location, model)
    dtype, count = own_dtype(tensor.data_type), math.prod(tensor.dims)
    offset, size = int(entries.get("offset", 0)), count * dtype.itemsize
    limits.check("its size in bytes", size, limits.TENSOR_BYTES)
    if not path.is_file():
        raise FormatError(f"its data is in {path}, which is missing")
    if offset < 0 or offset + size > path.stat().st_size or int(entries.get("length", size)) != size:
        raise FormatError(f"{path} is cut short, or belongs to another model")
    try:
        return np.fromfile(path, dtype, count, offset=offset).reshape(tensor.dims)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
