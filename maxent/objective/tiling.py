"""Batches of instances, split into shards for threads and into tiles for cache locality."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

from maxent.arrays import FloatArray, FloatDType, RowIndexer
from maxent.design.base import Design, accumulate_arrays
from maxent.runtime.thread_pool import MAX_SHARDS, map_in_threads, split_range, sum_in_threads
from maxent.structures.base import Structure

Result = TypeVar("Result")

# A 4 MB tile stays in cache between a product and its transpose. Smaller tiles cause GIL
# contention.
TILE_SIZE = 500_000


class Tile(NamedTuple):
    """A contiguous range of a batch's instances, with its index and its row and score slices."""

    tile_index: int
    rows: slice
    score_slice: slice
    batch: Batch


@dataclass(frozen=True)
class Batch:
    """Encoded inputs, their sets of outcomes, and any fixed `offset` to the leading scores."""

    design: Design
    structure: Structure
    offset: FloatArray | None = None

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        """Return the batch of the instances `rows`, and the indices of their scores."""
        structure, positions = self.structure.take(rows)
        offset = None if self.offset is None else self.offset[positions]
        return type(self)(self.design.take(rows, positions), structure, offset), positions

    def compute_scores(self, weights: FloatArray) -> FloatArray:
        """Return the scores without tiling. Use `map_scores` for a batch larger than a tile."""
        return self.add_offset(self.design.compute_scores(weights))

    def add_offset(self, scores: FloatArray) -> FloatArray:
        """Add any offset to the design's `scores`, in place."""
        if self.offset is not None:
            scores[: len(self.offset)] += self.offset
        return scores

    @cached_property
    def tiles(self) -> list[Tile]:
        design, size = self.design, self.design.n_handled
        # Medium-sized batches use smaller tiles so that they also run in parallel.
        n_tiles = max(size / TILE_SIZE, min(3 * size / TILE_SIZE, 4))
        # Each tile produces a partial gradient, which must be much smaller than the tile.
        n_tiles = min(n_tiles, size / max(6 * design.n_shared, 1))
        tiles = []
        for tile_index, rows in enumerate(design.split_inputs(n_tiles)):
            tile_batch, positions = self.take(rows)
            assert isinstance(positions, slice)
            tiles.append(Tile(tile_index, rows, positions, tile_batch))
        return tiles

    def _split_into_shards(self, max_shard_count: float = MAX_SHARDS) -> list[list[Tile]]:
        tiles = self.tiles
        return [
            tiles[part]
            for part in split_range(len(tiles), min(len(tiles), max_shard_count, MAX_SHARDS))
        ]

    def map_tiles(self, function: Callable[[Tile], Result]) -> list[Result]:
        """Return ``function(tile)`` for each tile."""
        shards = map_in_threads(
            lambda shard: [function(tile) for tile in shard], self._split_into_shards()
        )
        return [result for shard in shards for result in shard]

    def map_scores(self, weights: FloatArray, function: Callable[..., FloatArray]) -> FloatArray:
        """Return ``function(structure, scores)``, computed tile by tile and joined."""
        if self.design.n_handled < TILE_SIZE // 2:
            return function(self.structure, self.compute_scores(weights))
        weights = self.design.pack_weights(weights)
        parts = self.map_tiles(
            lambda tile: function(tile.batch.structure, tile.batch.compute_scores(weights))
        )
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def multiply_transposed(
        self,
        compute_tile_residuals: Callable[[Tile], FloatArray],
        precision: FloatDType = np.float64,
        squared: bool = False,
    ) -> FloatArray:
        """Return design.T @ residuals, calling `compute_tile_residuals` on each tile."""
        # Most blocks are multiplied while the tile is in cache. The others are deferred to the end.
        all_residuals = np.empty(self.design.needs_all_residuals * self.design.n_scores, precision)

        def compute_shard_partials(shard: list[Tile]) -> list[FloatArray]:
            partial_sums = None
            for tile in shard:
                residuals = compute_tile_residuals(tile)
                if all_residuals.size:
                    all_residuals[tile.score_slice] = residuals
                partial_sums = tile.batch.design.compute_transpose_partials(
                    residuals, squared, partial_sums
                )
            return partial_sums or []

        # Zeroing and reducing a shard's partial sums must be a small fraction of its work.
        max_shard_count = max(self.design.n_handled / max(5 * self.design.n_summed, 1), 2)
        partial_sums = sum_in_threads(
            compute_shard_partials, self._split_into_shards(max_shard_count), accumulate_arrays
        )
        return self.design.finish_transpose(partial_sums, all_residuals, squared)
