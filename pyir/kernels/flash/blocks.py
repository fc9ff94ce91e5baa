"""How attention is cut into blocks."""

from __future__ import annotations

import attrs

from pyir.index.layout import next_power_of_two
from pyir.ir import F16, F32, ScalarType
from pyir.ir.types import whole_number
from pyir.targets import Target
from pyir.targets.matrix import atoms_for

LEAST_KEYS_A_SPLIT = 256
MOST_PACKED_QUERIES = 32
_MOST_SPLITS = 64
_DEPTH_STEP = 16
_LEAST_ROWS = 16
_WAVES = 4


@attrs.frozen
class Blocks:
    """A block of `waves` takes `queries` rows, and `keys` at a time, of which it loads `stages` ahead.

    With `splits`, so many blocks share the keys, and a second kernel merges their results.
    """

    queries: int
    keys: int
    waves: int = _WAVES
    stages: int | None = None
    splits: int = 1

    def __attrs_post_init__(self) -> None:
        for name, most in {"queries": 512, "keys": 512, "waves": 32, "splits": _MOST_SPLITS}.items():
            object.__setattr__(self, name, whole_number(getattr(self, name), f"a block's {name}", 1, most))


def padded_depth(depth: int) -> int:
    return -(-depth // _DEPTH_STEP) * _DEPTH_STEP


def default_blocks(
    target: Target, *, heads: int, queries: int, keys: int, depth: int, dtype: ScalarType = F16, has_mask: bool = False
) -> Blocks:
    """For `heads` in all batches together, each with so many queries and keys."""
    tuning = target.tuning
    rows, columns = tuning.attention_tile
    is_cramped = depth > tuning.attention_prefetch_depth
    if depth > 128:  # the sums alone fill half of the registers
        columns = tuning.attention_deep_keys or columns // 2
    if depth <= 64:  # the softmax takes longer than the products, and several small blocks overlap the two best
        rows = tuning.rows_of_four_waves or rows
    rows = min(rows, max(tuning.rows_of_four_waves or _LEAST_ROWS, next_power_of_two(queries)))
    waves = max(_WAVES, rows // tuning.attention_rows_a_wave)
    if is_cramped and depth > 128:  # more waves would hold padding, and fewer would each load too much
        rows = max(rows, 2 * tuning.attention_rows_a_wave)
        waves = rows * columns // tuning.fewest_sums_a_wave
    if has_mask and tuning.most_masked_scores:
        scores = tuning.most_masked_scores // (2 if is_cramped or depth > 128 else 1)
        columns = min(columns, scores * waves * target.wave_size // rows)
    stages = 1 if is_cramped else None
    if tuning.rows_of_four_waves:  # its queries lie in LDS too
        stages = min(3 if queries < rows else 2, (target.lds_bytes - 2 * depth * rows) // (4 * depth * columns)) or 1
    if dtype is F32:  # twice the bytes, and on most targets a multiply-add for each product
        rows, columns = min(32, max(_LEAST_ROWS, next_power_of_two(queries))), 32 if depth <= 64 else 16
        waves, stages = _WAVES if depth <= 64 else 2 * _WAVES, 1 if is_cramped else 2
        if target.vgprs_per_simd and not atoms_for(target, F32):  # a thread has room for one query and one key
            rows, columns, stages = 16, 16, 1
            waves = 8 if depth.bit_count() == 1 else _WAVES  # else some would hold padding
    blocks = heads * -(-queries // rows)
    splits = min(tuning.blocks_to_fill // blocks, keys // LEAST_KEYS_A_SPLIT, _MOST_SPLITS)
    return Blocks(rows, columns, waves, stages, max(splits, 1))
