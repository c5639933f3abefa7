"""The public functions. docs/python-api.md describes them."""

import keyword
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import numpy.typing as npt

from tnncc import driver, progress
from tnncc.errors import Error, FormatError, SymbolicSizeError, TnnccWarning, located
from tnncc.files import PathLike
from tnncc.formats.common.fallback import most_general, open_sizes
from tnncc.formats.common.request import Request
from tnncc.formats.common.subgraph import narrowed
from tnncc.formats.inputs.samples import InputReader, Samples, Source
from tnncc.formats.tnn import reader as tnn_reader
from tnncc.formats.tnn.random_weights import normalise_weights
from tnncc.formats.tnnir import read_tnnir, write_tnnir
from tnncc.ir.extents import Extent
from tnncc.ir.fitting import settled
from tnncc.ir.graph import Graph
from tnncc.ir.index import Index, Size
from tnncc.ir.interpreter import random_inputs
from tnncc.ir.pixels import RESIZES, Preprocessing
from tnncc.ir.sizes import typical
from tnncc.ir.types import TensorType
from tnncc.packaging.library import check_library_name
from tnncc.packaging.package import Products, check_replaceable, is_package
from tnncc.packaging.self_test import prepare_self_test
from tnncc.packaging.toolchain import find_toolchain
from tnncc.packaging.wheel import check_wheel_name
from tnncc.passes.manager import Context, PassManager
from tnncc.quantization.diagnosis.self_check import check_against_float, warn_if_blank
from tnncc.quantization.scheme import OUR_KERNELS, TNN_FILES, MethodName, Scheme
from tnncc.quantization.selection import check_excluded
from tnncc.runtime.image import channel_axis, picture_index
from tnncc.schedules.packing_plan import PackingPlan
from tnncc.targets.target import Target, resolve_target

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource = Union[PathLike, bytes, "ModelProto"]  # a file, or an ONNX model in memory
Shapes = Mapping[str, Sequence[Extent]]
Names = str | Sequence[str]
Values = Mapping[str, npt.ArrayLike]
Numbers = float | Sequence[float] | None


def load(
    path: ModelSource,
    *,
    input_shapes: Shapes | None = None,
    weights: PathLike | None = None,
    random_weights: bool = False,
    stop_at: Names = (),
    fix: Values | None = None,
) -> Graph:
    """Read a `.onnx`, a `.tnnir`, or a `.tnnproto` with its `.tnnmodel`, which is beside it or at `weights`.

    In place of a path it takes an `onnx.ModelProto`, or its bytes. The tensors in `stop_at` become the outputs, and
    the inputs in `fix` become constants.
    """
    request = _request(input_shapes, stop_at, fix)
    if not isinstance(path, str | os.PathLike):
        if weights is not None or random_weights:
            raise Error("`weights` and `random_weights` are for a .tnnproto, not for a model in memory")
        from tnncc.formats.onnx.importer import read_onnx

        return read_onnx(path, request)
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".tnnmodel":
        path, weights = tnn_reader.sibling(path, ".tnnproto"), path
        if not path.exists():
            raise FormatError(f"{weights} holds only weights: the network itself is in {path}, which is missing")
    elif suffix != ".tnnproto" and weights is None:
        if random_weights:
            raise Error(f"{path}: --random-weights is for a .tnnproto that has no .tnnmodel")
        return _load_single_file(path, request)
    if random_weights:
        return _with_random_weights(path, request)
    return tnn_reader.read_tnn(path, Path(weights) if weights else tnn_reader.sibling(path, ".tnnmodel"), request)


def _request(shapes: Shapes | None, stop_at: Names, fix: Values | None) -> Request:
    return Request(shapes or {}, fix or {}, (stop_at,) if isinstance(stop_at, str) else tuple(stop_at))


def _load_single_file(path: Path, request: Request) -> Graph:
    if path.suffix.lower() == ".onnx":
        from tnncc.formats.onnx.importer import read_onnx  # importing onnx takes a while

        return read_onnx(path, request)
    if path.suffix.lower() != ".tnnir":
        problem = "is not a model that tnncc reads" if path.exists() else "does not exist"
        problem = "is a compiled package, not a model" if is_package(path) else problem
        raise FormatError(f"{path} {problem}: expected a .onnx, .tnnproto or .tnnir file")
    graph = read_tnnir(path)
    with located(path):
        return narrowed(settled(graph), request)


def _with_random_weights(path: Path, request: Request) -> Graph:
    proto = tnn_reader.read_proto(path, request)
    with located(path):
        graph = tnn_reader.build_graph(proto, None, request)
    normalise_weights(graph)
    if not any(layer.is_quantized for layer in proto.layers):
        return graph
    graph = driver.simplified(graph)
    floats = {layer.name for layer in proto.layers if not layer.is_quantized and layer.kind != "ReLU"}
    scheme = Scheme.choose(TNN_FILES, "min_max", exclude=floats & {layer for node in graph for layer in node.layers})
    return driver.quantized(graph, scheme, driver.interpreted_observer([random_inputs(graph)]))


def save(graph: Graph, path: PathLike, *, half: bool = False) -> list[Path]:
    """Write a `.tnnproto` with its `.tnnmodel`, or a lossless `.tnnir`. Returns the files written.

    `half` stores a TNN model's float weights in half precision.
    """
    path = Path(path)
    if path.suffix.lower() == ".tnnproto":
        from tnncc.formats.tnn.writer import write_tnn
        from tnncc.formats.tnn.writing.unroll import unrolled

        with located(f"cannot write {path}"):
            graph = unrolled(graph)
        return write_tnn(driver.simplified(graph), path, half)
    if path.suffix.lower() != ".tnnir" or half:
        raise Error(f"cannot save to {path}: name {'a .tnnproto' if half else 'a .tnnproto or a .tnnir'}")
    return write_tnnir(graph, path)


def updated_preprocessing(
    declared: Preprocessing | None,
    inputs: Mapping[str, TensorType],
    mean: Numbers,
    scale: Numbers,
    bgr: bool,
    resize: str | None = None,
    fill: Numbers = None,
) -> Preprocessing | None:
    """`declared`, with whichever of these is given in place of its own."""
    if mean is None and scale is None and not bgr and resize is None and fill is None:
        return declared
    shapes = [typical(type.shape) for type in inputs.values()]
    if (index := picture_index(shapes)) is None:
        listing = ", ".join(f"{name!r}: {type}" for name, type in inputs.items())
        flags = "--resize and --fill" if mean is None and scale is None and not bgr else "--mean, --scale and --bgr"
        advice = ": --fix gives an input a constant value" if len(inputs) > 1 else ""
        raise Error(f"{flags} need a model with one picture input, not {listing}{advice}")
    if resize not in (None, *RESIZES):
        raise Error(f"there is no way to resize called {resize!r}: choose from {', '.join(RESIZES)}")
    declared, channels = declared or Preprocessing(), shapes[index][channel_axis(shapes[index]) or 1]
    for flag, given in (("mean", mean), ("scale", scale), ("fill", fill)):
        values = np.ravel(getattr(declared, flag) if given is None else given)
        if len(values) not in (1, channels) or not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise Error(f"--{flag} needs one finite number, or {channels} for the channels, not {values.tolist()}")
        declared = declared.replace(**{flag: values})
    declared = declared.replace(bgr=bgr or declared.bgr, resize=resize or declared.resize)
    if fill is not None and (
        not str(declared.resize).startswith("letterbox") or not 0 <= min(declared.fill) <= max(declared.fill) <= 255
    ):
        raise Error("--fill is the colour around the picture of --resize letterbox, in 0..255")
    return declared


def declare_preprocessing(
    graph: Graph, mean: Numbers, scale: Numbers, bgr: bool, resize: str | None = None, fill: Numbers = None
) -> Graph:
    """`graph`, or a copy of it that records how pictures become its input."""
    inputs = {x.name: x.type for x in graph.inputs}
    declared = updated_preprocessing(graph.preprocessing, inputs, mean, scale, bgr, resize, fill)
    if declared is not graph.preprocessing:
        graph = graph.copy()
        graph.preprocessing = declared
    return graph


def is_quantized(graph: Graph) -> bool:
    return any(node.type.is_quantized for node in graph)


def _graph_of(model: Graph | ModelSource, stop_at: Names, fix: Values | None) -> Graph:
    if isinstance(model, Graph):
        return narrowed(model, _request(None, stop_at, fix))
    return load(model, stop_at=stop_at, fix=fix)


def _check_promoting(min_sqnr: float | None, all_int8: bool) -> None:
    if all_int8 and min_sqnr is not None:
        raise Error("--min-sqnr gives layers more bits, which --all-int8 forbids: leave one of them out")


def _to_int8(graph: Graph, source: Source, scheme: Scheme, min_sqnr: float | None, manager: PassManager) -> Graph:
    if is_quantized(graph):
        raise Error("the model is quantized already: start from the float one")
    samples = Samples(source, InputReader.of(graph))
    warn_if_blank(samples)
    if min_sqnr is not None:
        return driver.quantized_within_budget(graph, samples, scheme, min_sqnr)
    result = driver.quantized(graph, scheme, driver.compiled_observer(samples), manager)
    if is_quantized(result):
        check_against_float(graph, result, samples.evenly)
    else:
        warnings.warn("no layer of this model can run in int8, so it stays in float", TnnccWarning, stacklevel=3)
    return result


def quantize(
    model: Graph | ModelSource,
    samples: Source,
    *,
    for_tnn: bool = True,
    blob_method: MethodName = None,
    weight_method: MethodName = None,
    merge_type: MethodName = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    resize: str | None = None,
    fill: Numbers = None,
    exclude: Iterable[str] = (),
    min_sqnr: float | None = None,
    all_int8: bool = False,
    stop_at: Names = (),
    fix: Values | None = None,
) -> Graph:
    """An int8 graph, calibrated on a folder or on a list of files, arrays or dicts of arrays.

    It can be saved as TNN files, unless `for_tnn` is off: then it uses whatever our own kernels can run.
    Naming any of TNN's three options selects TNN's algorithm in place of ours.
    """
    _check_promoting(min_sqnr, all_int8)
    destination = TNN_FILES if for_tnn else OUR_KERNELS
    scheme = Scheme.choose(destination, blob_method, weight_method, merge_type, exclude, all_int8)
    if scheme.is_asymmetric:
        message = "TNN's x86 and arm back ends ignore zero points: an asymmetric model is wrong on them"
        warnings.warn(message, TnnccWarning, stacklevel=2)
    graph = driver.simplified(declare_preprocessing(_graph_of(model, stop_at, fix), mean, scale, bgr, resize, fill))
    return _to_int8(graph, samples, scheme, min_sqnr, PassManager())


def package_name(path: PathLike) -> str:
    """A model's stem, made a valid identifier."""
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in Path(path).stem)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"model_{name}"


def chosen_target(target: str, isa: str | Sequence[str], cpu: str | None, precision: str) -> Target:
    """What the user typed, resolved."""
    if target == "x86":  # TNN's name for its 64-bit back end, and everyone else's for 32 bits
        message = "--target x86 builds 64-bit code, which a 32-bit system cannot load: say x86_64 if that is meant"
        warnings.warn(message, TnnccWarning, stacklevel=3)
    return resolve_target(target, isa, cpu, precision)


def compile(
    model: Graph | ModelSource | Sequence[Graph],
    output: PathLike | None = None,
    *,
    target: str = "native",
    isa: str | Sequence[str] = (),
    cpu: str | None = None,
    precision: str = "fp32",
    int8: Source | None = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    resize: str | None = None,
    fill: Numbers = None,
    exclude: Iterable[str] = (),
    min_sqnr: float | None = None,
    all_int8: bool = False,
    wheel: bool = False,
    library: bool = False,
    stop_at: Names = (),
    fix: Values | None = None,
) -> Path:
    """Build an importable package in the folder `output`, and return its path or, with `wheel`, the wheel's.

    A list of graphs, the same model loaded with different input shapes, goes into one package. With `library`, the
    folder also gets a C library and its header.
    """
    if output is None and not isinstance(model, str | os.PathLike):
        raise Error("a model in memory has no file name to name its package after: give `output`")
    folder = Path(package_name(model) if output is None else output)  # type: ignore[arg-type]
    chosen = chosen_target(target, isa, cpu, precision)
    toolchain, scheme = find_toolchain(*chosen.platform), Scheme.choose(OUR_KERNELS, exclude=exclude, all_int8=all_int8)
    check_replaceable(folder)
    system = chosen.platform.system
    if system.form == "npm" and (wheel or library):
        raise Error(f"a build for {system.title} is an npm package, so it has no {'--wheel' if wheel else '--library'}")
    if system.form == "archive" and wheel:
        raise Error(f"a build for {system.title} is a C library with no Python package, so it has no --wheel")
    library = library or system.form == "archive"
    if wheel:
        check_wheel_name(folder.resolve().name)
    if library:
        check_library_name(folder.resolve().name)
    _check_promoting(min_sqnr, all_int8)
    if int8 is None and (min_sqnr is not None or all_int8):
        raise Error(f"{'--all-int8' if all_int8 else '--min-sqnr'} chooses among int8 layers, so it needs --int8")
    if int8 is None and scheme.exclude and chosen.precision == "f32":
        raise Error("--exclude keeps a layer in float32, so it needs --int8 or --precision fp16 or bf16")

    manager, graphs = PassManager(Context(scheme=scheme)), []
    for source in model if isinstance(model, list | tuple) else [model]:
        graph = _graph_of(source, stop_at, fix)  # type: ignore[arg-type]
        graph = driver.simplified(declare_preprocessing(graph, mean, scale, bgr, resize, fill))
        check_excluded(graph, scheme)
        # Later shapes get the first one's statistics and promotions, and so the same weights.
        graphs.append(graph if int8 is None else _to_int8(graph, int8, manager.context.scheme, min_sqnr, manager))
    if len({(tuple(x.name for x in graph.inputs), tuple(graph.outputs)) for graph in graphs}) != 1:
        raise Error("the graphs of one package must have the same inputs and outputs")
    cores = driver.variants(chosen, graphs, toolchain)
    products = Products(wheel, library, _self_test(graphs[0], chosen) if system.has_self_test else None)

    def build(dynamic_batch: bool, least_size: int) -> Path:
        sources = [_restricted(graph, dynamic_batch, least_size) for graph in graphs]
        packing = PackingPlan([core.isa.lanes for core in cores])
        lowering = PassManager(Context(precision=chosen.precision, scheme=scheme, packing=packing))
        variants = ((_taking_frames(driver.lowered(x, core, lowering)), core) for core in cores for x in sources)
        return driver.build_package(variants, toolchain, folder, products)

    may_be_zero = any(size.least == 0 for graph in graphs for size in graph.input_sizes)
    built = most_general(build, lambda: may_be_zero, lambda: any(map(_open_batches, graphs)))
    if isinstance(built, SymbolicSizeError):
        raise built
    return built


def _self_test(graph: Graph, target: Target) -> dict[str, Any] | None:
    has_halves = any(node.type.dtype == "f16" for node in graph)
    rounds = target.precision != "f32" or has_halves or bool(driver.multiplied_types(graph))
    with progress.stage("Running the reference for the self-test"):
        return prepare_self_test(_restricted(graph, dynamic_batch=False, least_size=1), rounds)


def _taking_frames(graph: Graph) -> Graph:
    """A picture input takes frames if it has any preprocessing declared, even one that does nothing."""
    graph.preprocessing = graph.preprocessing or Preprocessing()
    return graph


def _open_batches(graph: Graph) -> list[Size]:
    return open_sizes(extent for x in graph.inputs for extent in x.shape[:1])


def _restricted(graph: Graph, dynamic_batch: bool, least_size: int) -> Graph:
    every_extent = [extent for x in graph.inputs for extent in x.shape]
    sizes: dict[Size, Index] = {
        size: replace(size, least=least_size).index for size in open_sizes(every_extent) if size.least < least_size
    }
    if not dynamic_batch:
        sizes |= dict.fromkeys(_open_batches(graph), 1)
    return graph.copy(sizes) if sizes else graph
