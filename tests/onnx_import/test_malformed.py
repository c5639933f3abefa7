"""ONNX's node tests, each damaged in one place. Any error must be one of ours, as anything else counts as a bug."""

import random
import traceback
import warnings
import zlib

import numpy as np
import onnx
import pytest
from node_cases import node_cases
from onnx import helper, numpy_helper

import tnncc

VALUES = [0, -1, 7, -9, 0.5, "odd", [0], [-1, 0], [3, 1, 2, 0, 9], [0.0, 2.5], ["odd"]]


def change_attribute(graph, rng):
    if attributes := rng.choice(graph.node).attribute:
        attribute = rng.choice(attributes)
        attribute.CopyFrom(helper.make_attribute(attribute.name, rng.choice(VALUES)))


def drop_part(graph, rng):
    node = rng.choice(graph.node)
    if parts := rng.choice([node.attribute, node.input]):
        del parts[rng.randrange(len(parts))]


def change_input(graph, rng):
    if graph.input:
        tensor = rng.choice(graph.input).type.tensor_type
        if rng.random() < 0.3:
            tensor.elem_type = rng.choice([onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL])
        else:
            tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[{"dim_value": 2}] * rng.randrange(6)))


def change_constant(graph, rng):
    if graph.initializer:
        tensor = rng.choice(graph.initializer)
        dtype = rng.choice([numpy_helper.to_array(tensor).dtype] * 4 + [np.float32])
        values = rng.choice([0, -1, 9, [], [0], [-7, 1], [[1, 2], [0, 1]], [1, 0, 2, 0, 5]])
        tensor.CopyFrom(numpy_helper.from_array(np.array(values).astype(dtype), tensor.name))


def crashes(cases, tries):
    """For each line that raised an error which is not ours, one example."""
    found = {}
    for case in cases:
        rng = random.Random(zlib.crc32(case.name.encode()))
        for _ in range(tries):
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            rng.choice([change_attribute, drop_part, change_input, change_constant])(model.graph, rng)
            try:
                with warnings.catch_warnings(action="ignore"):
                    tnncc.load(model)
            except tnncc.Error:
                pass
            except Exception as error:  # noqa: BLE001
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "tnncc" in frame.filename]
                places = [f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames[-2:]]
                found.setdefault(" ".join(places), f"{case.name}: {error!r:.90}")
    return [f"{place}: {example}" for place, example in sorted(found.items())]


def small_cases():
    return [case for case in node_cases() if len(case.model.graph.node) == 1 and case.model.ByteSize() < 5000]


def test_a_damaged_node_of_each_op_gets_an_error_of_ours():
    assert not crashes({frozenset(case.kinds): case for case in small_cases()}.values(), 8)


@pytest.mark.slow
def test_every_damaged_node_gets_an_error_of_ours():
    assert not crashes(small_cases(), 20)
