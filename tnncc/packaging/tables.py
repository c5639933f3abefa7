"""Writes what the C code must know of a manifest, as constant tables. Names from the model go in only as numbers."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.packaging.weights import WeightStore
from tnncc.runtime.image import channel_axis
from tnncc.runtime.package import STAMP_BYTES, weights_stamp

Entry = Mapping[str, Any]


def description_source(variants: Sequence[Entry], prefixes: Sequence[str], linkage: str) -> str:
    """Defines DESCRIPTION, as `description.h` declares it. Each variant's functions start with its prefix."""
    lines, rows = ['#include "description.h"'], []
    for index, (variant, prefix) in enumerate(zip(variants, prefixes)):
        types = {"fit": "Fit", "find_shapes": "FindShapes", "forward": "Work"}
        if variant["takes_frames"]:
            types["write_frames"] = "Work"
        lines += [f"{type} {prefix}_{name};" for name, type in types.items()]
        lines.append(_array("char *const", f"FEATURES_{index}", [*map(json.dumps, variant["features"]), "NULL"]))
        fields = [
            json.dumps(variant["isa"]),
            f"FEATURES_{index}",
            variant["plan"]["words"],
            variant["plan"]["capacities"],
        ]
        rows.append(_braced([*fields, *(f"{prefix}_{name}" for name in types)]))
    tensors = len(variants[0]["inputs"]) + len(variants[0]["outputs"])
    description = _braced(["VARIANTS", len(variants), tensors, _most_table_words(variants)])
    lines += [_array("Variant", "VARIANTS", rows), f"{linkage} const Description DESCRIPTION = {description};"]
    return "\n".join([*lines, ""])


def _common_tables(manifest: Entry, prefixes: Sequence[str], geometry_prefix: str) -> list[str]:
    variants, weights = manifest["variants"], manifest["weights"]
    stamp = _escaped(weights_stamp(weights["sha256"]))
    weights_file = _braced([f"{weights['bytes']}u", stamp, STAMP_BYTES, weights["sampled"], f"{weights['checksum']}u"])
    return [
        f"#define PREFIX {geometry_prefix}",
        description_source(variants, prefixes, linkage="static"),
        f"enum {{ INPUTS = {len(variants[0]['inputs'])}, OUTPUTS = {len(variants[0]['outputs'])} }};",
        f"enum {{ TABLE_WORDS = {_most_table_words(variants)} }};",
        f"static const WeightsFile WEIGHTS = {weights_file};",
    ]


def wasm_tables(
    manifest: Entry, prefixes: Sequence[str], geometry_prefix: str, weights: WeightStore, stack_bytes: int
) -> str:
    """All that `binding.c` expects of `tables.h`. The manifest has only the variants of one instruction set."""
    variants, resize = manifest["variants"], str(manifest["preprocessing"]["resize"])
    isa, tensors = variants[0]["isa"], len(variants[0]["inputs"]) + len(variants[0]["outputs"])
    constants = {
        "EXPANDED_BYTES": weights.expanded_bytes(isa),
        "STACK_BYTES": stack_bytes,
        "MOST_EXTENTS": tensors * limits.RANK,
        "MOST_STEPS": max(len(variant["steps"]) for variant in variants),
        "CROPS": resize == "crop",
        "LETTERBOXES": resize.startswith("letterbox"),
        "AT_TOP_LEFT": resize == "letterbox-top-left",
    }
    lines = [
        *_common_tables(manifest, prefixes, geometry_prefix),
        *(f"enum {{ {name} = {int(value)} }};" for name, value in constants.items()),
        _array("Expansion", "EXPANSIONS", map(_braced, [*weights.expansions(isa), [0]])),
    ]
    return "\n".join([*lines, ""])


def library_tables(manifest: Entry, prefixes: Sequence[str], geometry_prefix: str) -> str:
    """All that `library.c` expects of `tables.h`."""
    variants = manifest["variants"]
    metadata = [_escaped(text) for pair in manifest["metadata"].items() for text in pair]
    lines = [
        *_common_tables(manifest, prefixes, geometry_prefix),
        f"static const Resize RESIZE = RESIZE_{str(manifest['preprocessing']['resize']).upper().replace('-', '_')};",
        _array("char *const", "METADATA", [*metadata, "NULL"]),
    ]
    signatures = []
    for index, variant in enumerate(variants):
        tensors = variant["inputs"] + variant["outputs"]
        bounds = [each for x in variant["inputs"] for each in x.get("bounds") or zip(x["shape"], x["shape"])]
        refusals = [_escaped(cause) for _, cause in variant["plan"]["refusals"]]
        lines += [
            _array("tnncc_tensor", f"TENSORS_{index}", map(_tensor, tensors)),
            _array("int64_t", f"BOUNDS_{index}", [*(bound for pair in bounds for bound in pair), 0]),
            _array("char *const", f"REFUSALS_{index}", ["NULL", *refusals]),
            _array("bool", f"GROWS_{index}", (int(y.get("grows", False)) for y in variant["outputs"])),
        ]
        height_axis = 2 if channel_axis(tensors[0]["shape"]) == 1 else 1
        signatures.append(
            _braced([f"TENSORS_{index}", f"BOUNDS_{index}", f"REFUSALS_{index}", f"GROWS_{index}", height_axis])
        )
    return "\n".join([*lines, _array("Signature", "SIGNATURES", signatures), *_self_test_tables(manifest), ""])


def _self_test_tables(manifest: Entry) -> list[str]:
    test, variant = manifest.get("self_test"), manifest["variants"][0]
    lines = [f"enum {{ HAS_SELF_TEST = {int(bool(test))} }};"]
    if not test:
        return [
            *lines,
            "static const TestInput TEST_INPUTS[INPUTS + 1];",
            "static const TestOutput TEST_OUTPUTS[OUTPUTS];",
        ]

    def tensor(declared: Entry, tested: Entry) -> str:
        return _tensor({"name": declared["name"], "dtype": declared["dtype"], "shape": tested["shape"]})

    inputs, outputs = [], []
    for declared, x in zip(variant["inputs"], test["inputs"]):
        pattern = bytes.fromhex(x["pattern"])
        inputs.append(_braced([tensor(declared, x), _escaped(pattern), len(pattern)]))
    for index, (declared, y) in enumerate(zip(variant["outputs"], test["outputs"])):
        places, values = f"TEST_PLACES_{index}", f"TEST_VALUES_{index}"
        lines += [_array("int64_t", places, [*y["places"], 0]), _array("double", values, [*y["values"], 0])]
        outputs.append(_braced([tensor(declared, y), len(y["places"]), places, values, y["allowed"]]))
    return [*lines, _array("TestInput", "TEST_INPUTS", inputs), _array("TestOutput", "TEST_OUTPUTS", outputs)]


def _most_table_words(variants: Sequence[Entry]) -> int:
    return max(variant["plan"]["words"] for variant in variants)


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _array(type: str, name: str, items: Iterable[object]) -> str:
    return f"static const {type} {name}[] = {_braced(items)};"


def _escaped(text: str | bytes) -> str:
    """A C string in which every byte is a number, so that none can be taken for code."""
    data = text.encode("utf-8", "backslashreplace") if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def _tensor(entry: Entry) -> str:
    shape, type = entry["shape"], f"TNNCC_{entry['dtype'].upper()}"
    size = entry.get("room", math.prod(shape)) * np.dtype(entry["dtype"]).itemsize
    return _braced([_escaped(entry["name"]), type, len(shape), _braced(shape or [0]), f"{size}u"])
