"""Takes graphs through the passes to a package. The public functions in `api` and the tools both build on this."""

import functools
import itertools
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tnncc import progress
from tnncc.codegen.program.module import generate
from tnncc.errors import BuildError, TnnccWarning
from tnncc.formats.inputs.frames import picture_input
from tnncc.formats.inputs.samples import Samples
from tnncc.host import HOST
from tnncc.ir.builder import Builder
from tnncc.ir.control import Merge, Store, Yield
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, trace
from tnncc.ir.sizes import sizes_in, typical
from tnncc.ir.types import BYTES, Array, DType
from tnncc.packaging.loading import load_package, unload_package
from tnncc.packaging.package import Generated, Products, write_package
from tnncc.packaging.toolchain import Toolchain, find_toolchain
from tnncc.packaging.weights import WeightStore
from tnncc.passes.calibrate import calibrate
from tnncc.passes.integer_products import multiplies_bytes
from tnncc.passes.lower_precision import tolerates_bfloat
from tnncc.passes.manager import Context, PassManager
from tnncc.passes.merge_blob_scales import merge_blob_scales
from tnncc.passes.mixed_precision import planner_for
from tnncc.passes.pipeline import LOWER, QUANTIZE, SIMPLIFY
from tnncc.quantization.calibration.statistics import Observer
from tnncc.quantization.diagnosis.sensitivity import evenly
from tnncc.quantization.mixed_precision.budget import Testbed, hold_out_every, quantize_within_budget
from tnncc.quantization.mixed_precision.planner import Planner
from tnncc.quantization.scheme import Scheme
from tnncc.runtime.image import picture_index
from tnncc.targets.catalog import host_platform
from tnncc.targets.isa import Core
from tnncc.targets.target import Target, resolve_target


def simplified(graph: Graph, manager: PassManager | None = None) -> Graph:
    with progress.stage("Simplifying the graph"):
        return (manager or PassManager()).run(graph.copy(), SIMPLIFY)


def lowered(graph: Graph, core: Core, manager: PassManager | None = None) -> Graph:
    """A copy of a simplified graph, ready for code generation."""
    manager = manager or PassManager()
    manager.context.core = core
    with progress.stage(f"Lowering for {core.name}"):
        return manager.run(graph.copy(), LOWER)


def quantized(graph: Graph, scheme: Scheme, observer: Observer, manager: PassManager | None = None) -> Graph:
    """An int8 copy of a simplified graph. A manager that is used again keeps its statistics."""
    manager = manager or PassManager(Context())
    manager.context.scheme, manager.context.observer = scheme, observer
    with progress.stage("Quantizing"):
        return manager.run(graph.copy(), QUANTIZE)


def quantized_within_budget(graph: Graph, samples: Samples, scheme: Scheme, min_sqnr: float) -> Graph:
    calibration, held_out = samples.split(hold_out_every(len(samples)))
    observer, manager = compiled_observer(calibration), PassManager()
    quantize = functools.partial(quantized, graph, observer=observer, manager=manager)

    def weigh(scheme: Scheme) -> Planner:
        manager.context.scheme = scheme
        return planner_for(manager.run(graph.copy(), [calibrate, merge_blob_scales]), manager.context)

    scheme = replace(scheme, may_promote=False)
    testbed = Testbed(graph, scheme, list(held_out), quantize, weigh, lambda each: native_model(each).run)
    return quantize_within_budget(testbed, min_sqnr)


def multiplied_types(graph: Graph) -> set[DType]:
    """Those that a simplified graph can multiply in, besides float32, with no precision asked for."""
    has_bytes = any(node.type.is_quantized for node in graph) or multiplies_bytes(graph)
    types = set(BYTES if has_bytes else ())
    return types | {"bf16"} if any(map(tolerates_bfloat, graph)) else types


def variants(target: Target, graphs: Sequence[Graph], toolchain: Toolchain) -> list[Core]:
    """The cores to build for. An instruction set that nobody asked for is left out if the C compiler is too old."""
    cores = target.cores_for({dtype for graph in graphs for dtype in multiplied_types(graph)})
    beyond = [core for core in cores[:-1] if not toolchain.supports(core)]
    left = [core for core in cores if core not in beyond]
    if not beyond:
        return cores
    compiler, isa = shlex.join(toolchain.command), beyond[-1].isa
    problem = f"{compiler} cannot build for {isa.name}, as it refuses {' '.join(isa.flags)}: set CC to a newer one"
    if target.has_choice and beyond == [target.core] and isa.fallback:
        warnings.warn(f"{problem}. This build has only {left[0].name}", TnnccWarning, stacklevel=2)
    elif not (target.has_choice and any(core.isa.multiplies(target.precision) for core in left)):
        raise BuildError(problem)
    return left


def build_package(
    lowered: Iterable[tuple[Graph, Core]], toolchain: Toolchain, folder: Path, products: Products | None = None
) -> Path:
    """Generate and build lowered graphs, best instruction set first. Returns `folder`, or the wheel beside it."""
    weights = WeightStore()

    def generated(graph: Graph, core: Core) -> Generated:
        picture, shapes = None, [typical(x.shape) for x in graph.inputs]
        if graph.preprocessing and (index := picture_index(shapes)) is not None:
            picture = picture_input(graph.preprocessing, shapes[index], graph.inputs[index].type.dtype)
        with progress.stage(f"Generating {core.name} kernels"):
            store = functools.partial(weights.add, isa=core.isa)
            return Generated(graph, core, generate(graph, core, store, picture))

    return write_package(itertools.starmap(generated, lowered), weights, toolchain, folder, products or Products())


def tapped(graph: Graph, names: Iterable[str]) -> Graph:
    """A copy whose outputs are the values with these names. Of one in a loop, that is the last trip's."""
    b = Builder(graph.copy())
    outer_sizes = {*graph.input_sizes, *(node.op.found for node in graph.measures if node.owner is None)}
    b.graph.preprocessing, b.graph.outputs = None, {}
    for name in names:
        node = b.graph.find(name)
        if not node or node.op.has_effect or isinstance(node.op, Store):
            continue
        if node.owner is None:
            b.graph.outputs[name] = node
        elif outer_sizes.issuperset(sizes_in(node.shape)):
            kept = b.graph.add(Yield(), [node], node.type.bare, f"{name}.kept", near=node)
            b.graph.outputs[name] = b(Merge(node.shape), kept)
    b.graph.erase_dead()
    return b.graph


def native_model(graph: Graph, threads: int | None = None) -> Any:
    """A `Model` of a simplified graph that runs here, and leaves no files behind."""
    # It runs on a few samples only, so building is most of its cost. The results are the same at any level.
    toolchain = replace(find_toolchain(*host_platform()), kernel_optimization="-O1")
    core = variants(resolve_target(), [graph], toolchain)[0]
    with HOST.temporary_folder() as folder:
        module = load_package(build_package([(lowered(graph, core), core)], toolchain, Path(folder, "model")))
    unload_package(module)
    return module.Model(threads)


def compiled_observer(samples: Samples) -> Observer:
    """Calibration runs on our own kernels: the float graph, compiled with the observed values as its outputs."""

    def watch(nodes: list[Value]) -> Callable[[], Iterable[Sample]]:
        if any(node.owner for node in nodes):  # an output cannot show all the trips of a loop
            return interpreted_observer(samples).watch(nodes)
        # One thread, which runs a sample ahead of numpy's work on the results.
        model = native_model(tapped(nodes[0].graph, [node.name for node in nodes]), threads=1)

        def run() -> Iterator[Sample]:
            with ThreadPoolExecutor(1) as worker:
                started: list[Future[Sample]] = []
                for sample in progress.track(samples, "Calibrating", len(samples)):
                    started.append(worker.submit(model.run, sample))
                    if len(started) > 1:
                        yield started.pop(0).result()
                yield from (last.result() for last in started)

        return run

    return Observer(watch, samples.evenly, len(samples))


def interpreted_observer(samples: Samples | Sequence[Sample]) -> Observer:
    """For a sample or two, the interpreter is done before a build would be."""

    def watch(nodes: list[Value]) -> Callable[[], Iterable[Sample]]:
        def run() -> Iterator[Sample]:
            for sample in samples:
                runs: dict[Value, list[Array]] = {node: [] for node in nodes}
                for node, value in trace(nodes[0].graph, sample):
                    if node in runs:
                        runs[node].append(value)
                yield {node.name: _as_one_batch(node, values) for node, values in runs.items()}

        return run

    pick = samples.evenly if isinstance(samples, Samples) else functools.partial(evenly, samples)
    return Observer(watch, pick, len(samples))


def _as_one_batch(node: Value, values: Sequence[Array]) -> Array:
    """The values of all trips that have the last one's shape. It is empty if the node did not run."""
    if not values:
        return np.empty((0, *typical(node.shape[1:])), np.float32)
    return np.concatenate([x for x in values if x.shape[1:] == values[-1].shape[1:]]) if len(values) > 1 else values[0]
