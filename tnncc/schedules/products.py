"""The schedules of the other layers that multiply: products of two activations, attention and recurrent layers."""

from collections.abc import Iterator

from tnncc.ir.index import Index, ceil_div, least, most, round_up
from tnncc.ir.ops.attention import KEYS, QUERIES
from tnncc.ir.schedule import AttentionTiles, MatrixTiles, RecurrentTiles
from tnncc.ir.sizes import generous, typical
from tnncc.ir.types import BYTES, Array, TensorType
from tnncc.microkernels.base import MOST_ROWS, Microkernel
from tnncc.microkernels.vector import VectorMicrokernel
from tnncc.schedules.tiles import TILE_OVERHEAD, BestTile, best_tile, tile_counts
from tnncc.targets.isa import Core

_DEEPEST_PANEL = 4096  # a deeper one would stay in no cache, so a copy of it would not pay
_SHORTEST_PACKED_SIDE = 32
_MOST_UNIT_VECTORS = 8
_LEAST_CHUNKS = 6  # in a block of attention's keys. With fewer, the second product mostly starts and ends tiles


def _steps(microkernel: Microkernel, length: Index) -> Index:
    return round_up(length, microkernel.chunk) // microkernel.depth


def repays_packing(left: TensorType, result: TensorType) -> bool:
    """Whether a product is large enough for a microkernel that must pack the right operand at run time."""
    return min(map(typical, (*result.shape[-2:], left.shape[-1]))) >= _SHORTEST_PACKED_SIDE


def can_pack(left: TensorType) -> bool:
    """Whether a panel of what `left` is multiplied by fits in a thread's scratch."""
    return most(left.shape[-1]) <= _DEEPEST_PANEL


def matmul(core: Core, left: TensorType, result: TensorType) -> MatrixTiles:
    (height, width), depth = result.shape[-2:], left.shape[-1]

    def tile_of(microkernel: Microkernel) -> BestTile:
        return best_tile(core, microkernel, height, width, _steps(microkernel, depth))

    microkernel = min(core.isa.microkernels_for(left.dtype), key=tile_of)
    _, rows, cols = tile_of(microkernel)
    is_reused = typical(height) > rows and typical(width) > cols
    copies_panel = (is_reused and can_pack(left)) or not microkernel.takes_plain_matrices
    return MatrixTiles(microkernel.name, rows, cols, copies_panel, microkernel.chunk)


def few_queries(core: Core) -> int:
    """So many would leave most lanes of attention's tiles idle."""
    return max(core.isa.lanes // 4, 1)


def attention(core: Core, keys: TensorType, result: TensorType) -> AttentionTiles:
    (depth, length), (queries, features) = keys.shape[-2:], result.shape[-2:]
    block_queries = min(typical(queries), QUERIES)
    few = few_queries(core)
    singly = few if keys.dtype == "f32" and least(queries) <= few else None

    def option(microkernel: Microkernel) -> tuple[float, AttentionTiles]:
        held = max(KEYS, _LEAST_CHUNKS * microkernel.chunk)
        block_keys = min(typical(length), held)
        scores = best_tile(core, microkernel, block_keys, block_queries, _steps(microkernel, depth))
        steps = _steps(microkernel, block_keys)
        sums = best_tile(core, microkernel, features, scores.cols, steps, cols=scores.cols)
        reads_runs = not microkernel.takes_plain_matrices
        tiles = AttentionTiles(
            microkernel.name, scores.cols, scores.rows, sums.rows, reads_runs, microkernel.chunk, singly, held
        )
        return scores.cycles / max(block_keys, 1), tiles

    return min(map(option, core.isa.microkernels_for(keys.dtype)), key=lambda each: each[0])[1]


def recurrent(core: Core, weights: TensorType, data: Array | None, starts: TensorType) -> RecurrentTiles:
    """`data` has the weights if they are constants. Others cannot be packed."""
    filters, size = weights.shape
    gates, batch = filters // size, starts.shape[1]
    # A symbolic batch is mostly 1, but it may be much more.
    batches = {max(typical(batch), 1), max(min(generous(batch), MOST_ROWS), 1)}

    def options(microkernel: Microkernel) -> Iterator[tuple[float, RecurrentTiles]]:
        steps, vectors = ceil_div(size, microkernel.depth), ceil_div(size, microkernel.lanes)

        def cycles_per_row(length: int, rows: int, width: int) -> float:
            total = 0.0
            for tile_rows, count in tile_counts(length, rows, batch):
                tile = steps * microkernel.step_cycles(core, tile_rows, gates * width) + TILE_OVERHEAD
                total += count * ceil_div(vectors, width) * tile
            return total / length

        for width in range(1, min(_MOST_UNIT_VECTORS, vectors) + 1):
            for rows in range(1, max(batches) + 1):
                # The smallest tile has all the gates of one vector of units, even if that spills vector registers.
                may_spill = (rows, width) == (1, 1) and isinstance(microkernel, VectorMicrokernel)
                if may_spill or microkernel.fits(rows, gates * width, core.isa.registers):
                    units = width * microkernel.lanes
                    layout = microkernel.weight_layout((filters, size, 1, 1)).replace(cols=gates * units)
                    cycles = sum(cycles_per_row(length, rows, width) for length in batches)
                    yield cycles, RecurrentTiles(microkernel.name, rows, units, None if data is None else layout)

    def is_able(microkernel: Microkernel) -> bool:
        if data is None:
            return microkernel.takes_plain_matrices
        filters = data[:, :, None, None]
        needs_bias = microkernel.weight_layout(filters.shape).complements
        return microkernel.is_exact(filters) and not needs_bias

    microkernels = core.isa.microkernels_for(core.isa.byte_type if weights.dtype in BYTES else weights.dtype)
    found = [option for microkernel in filter(is_able, microkernels) for option in options(microkernel)]
    return min(found, key=lambda option: option[0])[1]
