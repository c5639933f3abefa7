"""The files of an npm package. Names from the model go into its JavaScript and declarations only as JSON strings."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from string import Template
from typing import Any

from tnncc.packaging.objects import Objects
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.wasm import link_module, static_bytes
from tnncc.packaging.weights import WeightStore
from tnncc.runtime import web
from tnncc.runtime.image import channel_axis, picture_index

Entry = Mapping[str, Any]

# Each `new URL` is written out, since that is how a bundler finds a file.
_INDEX = Template("""\
// A neural network compiled by tnncc. `index.d.ts` describes how to call it.

import { loadModel } from "./runtime/model.js";

const description = {
  weights: { url: new URL("./weights.bin", import.meta.url), bytes: $weight_bytes },
  resizes: $resizes,
  metadata: $metadata,
  builds: [
$builds  ],
};

export const load = (options) => loadModel(description, options);
""")
ARRAYS = {
    "float32": "Float32Array",
    "float64": "Float64Array",
    "float16": "Uint16Array",
    "int8": "Int8Array",
    "uint8": "Uint8Array",
    "int16": "Int16Array",
    "int32": "Int32Array",
    "int64": "BigInt64Array",
    "bool": "Uint8Array",
}
_INPUT_ARRAYS = ARRAYS | {
    "uint8": "Uint8Array | Uint8ClampedArray",
    "float16": 'Uint16Array | { readonly [Symbol.toStringTag]: "Float16Array" }',
}


def npm_files(
    name: str, manifest: Entry, kernels: Sequence[Objects], weights: WeightStore, toolchain: Toolchain
) -> dict[str, bytes]:
    """All but the weights and the manifest. `kernels` has the objects of each of the manifest's variants."""
    files = {f"runtime/{path}": text for path, text in web.sources(".js").items()}
    builds = []
    for isa in dict.fromkeys(variant["isa"] for variant in manifest["variants"]):
        module = link_module(manifest, isa, kernels, weights, toolchain)
        # With its content in its name, a cache can never pair it with another build's JavaScript.
        path = f"{isa}-{hashlib.sha256(module).hexdigest()[:10]}.wasm"
        files[path] = module
        build = _literal(_build(manifest, isa, module, weights))
        builds.append(f'    {{ url: new URL("./{path}", import.meta.url), ...{build} }},\n')
    index = _INDEX.substitute(
        weight_bytes=manifest["weights"]["bytes"],
        resizes=_literal(bool(manifest["preprocessing"]["resize"])),
        metadata=_literal(list(manifest["metadata"].items())),
        builds="".join(builds),
    )
    files |= {"index.js": index.encode(), "index.d.ts": _declarations(manifest["variants"][0]).encode()}
    return files | {"package.json": _package_json(name, [*files, "weights.bin", "manifest.json"])}


def _literal(value: object) -> str:
    """A bundler may put a script inside a page, where `</script>` would end it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _build(manifest: Entry, isa: str, module: bytes, weights: WeightStore) -> dict[str, Any]:
    """What the JavaScript must know of one module. It does without the manifest, most of which describes the steps."""
    variants = [variant for variant in manifest["variants"] if variant["isa"] == isa]
    return {
        "isa": isa,
        "features": variants[0]["features"],
        "paysWith": sorted({feature for variant in variants for feature in variant["pays_with"]}),
        "bytes": len(module),
        "staticBytes": static_bytes(module),
        "expandedBytes": weights.expanded_bytes(isa),
        "firstVariant": manifest["variants"].index(variants[0]),
        "variants": list(map(_variant, variants)),
    }


def _picture(variant: Entry) -> int | None:
    return picture_index([x["shape"] for x in variant["inputs"]]) if variant["takes_frames"] else None


def _variant(variant: Entry) -> dict[str, Any]:
    picture = _picture(variant)
    is_planar = picture is not None and channel_axis(variant["inputs"][picture]["shape"]) == 1
    return {
        "inputs": [_tensor(x) | {"grains": x.get("grains") or [1] * len(x["shape"])} for x in variant["inputs"]],
        "outputs": list(map(_tensor, variant["outputs"])),
        "refusals": variant["plan"]["refusals"],
        "steps": len(variant["steps"]),
        "picture": picture,
        "heightAxis": 2 if is_planar else 1,
    }


def _tensor(entry: Entry) -> dict[str, Any]:
    shape = entry["shape"]
    bounds = entry.get("bounds") or list(zip(shape, shape))
    return {"name": entry["name"], "type": entry["dtype"], "shape": shape, "bounds": bounds}


def _declarations(variant: Entry) -> str:
    def members(tensors: Iterable[Entry], generic: str, arrays: Mapping[str, str]) -> str:
        return "".join(f"  {_literal(x['name'])}: {generic}<{arrays[x['dtype']]}>;\n" for x in tensors)

    others = [x for index, x in enumerate(variant["inputs"]) if index != _picture(variant)]
    return Template(web.sources(".d.ts")["index.d.ts"].decode()).substitute(
        inputs=members(variant["inputs"], "InputTensor", _INPUT_ARRAYS),
        outputs=members(variant["outputs"], "Tensor", ARRAYS),
        other_inputs=members(others, "InputTensor", _INPUT_ARRAYS),
    )


def _package_json(folder_name: str, paths: Iterable[str]) -> bytes:
    package = {
        "name": re.sub(r"[^a-z0-9._-]+", "-", folder_name.lower()).strip("._-") or "model",
        "version": "1.0.0",
        "description": "A neural network compiled by tnncc",
        "type": "module",
        "main": "index.js",
        "types": "index.d.ts",
        "exports": {".": {"types": "./index.d.ts", "default": "./index.js"}, "./*": "./*"},
        "files": sorted({path.partition("/")[0] for path in paths}),
        "sideEffects": ["./runtime/worker.js"],
        "engines": {"node": ">=18.14"},
    }
    return json.dumps(package, indent=2).encode() + b"\n"
