"""The vocabulary of features that have weights, and reindexing of feature blocks to match it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from maxent.arrays import BoolArray, DenseOrSparse, FloatArray, IntArray
from maxent.design.base import Matrix, as_matrix
from maxent.design.low_rank import LowRankBlock, add_low_rank
from maxent.features.blocks import Block, FeatureBlocks, ValueTypes


class _Group(NamedTuple):
    """A block's feature names and, if needed, their counts. `key` is set for a dense vector."""

    key: str | None
    names: Sequence[str]
    counts: FloatArray | None


@dataclass(frozen=True)
class FeatureCounts:
    """The feature names and counts of some feature blocks. They can be summed over partitions."""

    groups: list[_Group]
    value_types: ValueTypes
    min_count: float

    @classmethod
    def from_blocks(
        cls,
        blocks: FeatureBlocks,
        weights: FloatArray,
        min_count: float,
        starts: IntArray | None = None,
    ) -> Self:
        """Input i has the frequency ``weights[i]``, and its rows begin at ``starts[i]``."""
        groups = [
            _Group(
                None if sparse.issparse(values) else names[0],
                names,
                _count_occurrences(values, weights, starts) if min_count > 1 else None,
            )
            for names, values in blocks.blocks
            if len(names)
        ]
        return cls(groups, blocks.value_types, min_count)

    def __add__(self, other: Self) -> Self:
        value_types, groups = (
            self.value_types + other.value_types,
            {group.key: group for group in self.groups},
        )
        for group in other.groups:
            groups[group.key] = (
                _merge_groups(groups[group.key], group) if group.key in groups else group
            )
        ordered = sorted(groups.values(), key=lambda group: group.key is not None)
        return type(self)(ordered, value_types, self.min_count)

    def build_vocabulary(self, dropped: Collection[str] = ()) -> Vocabulary:
        """Keep the features that are non-zero for `min_count` inputs and are not `dropped`."""
        self.value_types.warn_if_mixed()
        groups = []
        for _, names, counts in self.groups:
            if counts is not None:
                names = list(compress(names, counts >= self.min_count))
            groups.append([name for name in names if name not in dropped] if dropped else names)
        return Vocabulary([names for names in groups if len(names)], self.value_types)


def _merge_groups(first: _Group, second: _Group) -> _Group:
    names = first.names if first.key else list(dict.fromkeys(chain(first.names, second.names)))
    if first.counts is None:
        return first._replace(names=names)
    counts = np.pad(first.counts, (0, len(names) - len(first.names)))
    indices = {name: index for index, name in enumerate(names)}
    counts[list(map(indices.__getitem__, second.names))] += second.counts
    return _Group(first.key, names, counts)


@dataclass(frozen=True)
class Vocabulary:
    """Feature names, in `groups` that each make one matrix, and the training `value_types`."""

    groups: Sequence[Sequence[str]] = ()
    value_types: ValueTypes = field(default_factory=ValueTypes)

    @staticmethod
    def from_blocks(blocks: FeatureBlocks, dropped: Collection[str] = ()) -> Vocabulary:
        """Keep all the features that are not `dropped`."""
        return FeatureCounts.from_blocks(blocks, np.empty(0), 1).build_vocabulary(dropped)

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        """Return the vocabulary of the distinct `names`."""
        distinct = list(dict.fromkeys(names))
        return cls([distinct] if distinct else [], ValueTypes.from_names(distinct))

    @cached_property
    def names(self) -> Sequence[str]:
        return self.groups[0] if len(self.groups) == 1 else list(chain.from_iterable(self.groups))

    @cached_property
    def _indices_by_group(self) -> list[dict[str, int]]:
        return [{name: index for index, name in enumerate(names)} for names in self.groups]

    def take(self, kept: BoolArray) -> Self:
        """Return the vocabulary of the names selected by the mask `kept`."""
        flags = iter(kept.tolist())
        groups = [[name for name in names if next(flags)] for names in self.groups]
        return type(self)([names for names in groups if names], self.value_types)

    def add_features(self, blocks: FeatureBlocks, dropped: Collection[str] = ()) -> Self:
        """Return the vocabulary with the new names of `blocks` appended, unless `dropped`."""
        self.value_types.require_compatible(blocks.value_types)
        new: list[str] = []
        for block in blocks.blocks:
            if block.names not in self.groups:
                unknown = [name for name in block.names if name not in dropped]
                for indices in self._indices_by_group:
                    unknown = [name for name in unknown if name not in indices]
                new += unknown
        if not new:
            return self
        value_types = replace(
            self.value_types + blocks.value_types, is_ordered=self.value_types.is_ordered
        )
        return type(self)([*self.groups[:-1], [*chain(*self.groups[-1:]), *new]], value_types)

    def encode_blocks(self, blocks: FeatureBlocks) -> tuple[Matrix, ...]:
        """Return a matrix for each group. Features outside the vocabulary are left out."""
        self.value_types.require_compatible(blocks.value_types)
        return tuple(self._encode_group(blocks, group) for group in range(len(self.groups)))

    def _encode_group(self, blocks: FeatureBlocks, group: int) -> Matrix:
        if not (blocks.blocks and isinstance(last := blocks.blocks[-1], LowRankBlock)):
            return as_matrix(self._assemble_group(blocks, group))
        base = self._assemble_group(blocks._replace(blocks=blocks.blocks[:-1]), group)
        vectors = _reindex_columns(last, self._indices_by_group[group])
        return as_matrix(base) if vectors is None else add_low_rank(base, last.indicators, vectors)

    def _assemble_group(self, blocks: FeatureBlocks, group: int) -> DenseOrSparse:
        names = self.groups[group]
        for block in blocks.blocks:
            if block.names is names or block.names == names:
                return block.values
        reindexed = (
            _reindex_columns(block, self._indices_by_group[group]) for block in blocks.blocks
        )
        parts: list[Any] = [part for part in reindexed if part is not None]
        if not parts:
            return sparse.csr_array((blocks.n_rows, len(names)))
        return sum(parts[1:], parts[0])


def _count_occurrences(values: Any, weights: FloatArray, starts: IntArray | None) -> FloatArray:
    occurrences = sparse.csr_array(values, dtype=float, copy=True)
    occurrences.sum_duplicates()
    occurrences = abs(occurrences)
    if starts is not None:
        occurrences = (
            sparse.csr_array((np.ones(starts[-1]), np.arange(starts[-1]), starts)) @ occurrences
        )
    return np.asarray(weights @ occurrences.sign())


def _reindex_columns(block: Block, indices: dict[str, int]) -> DenseOrSparse | None:
    """Return a block's columns at their `indices`, or None if it has none of them."""
    targets = np.fromiter(map(indices.get, block.names, repeat(-1)), np.int32, len(block.names))
    known = np.flatnonzero(targets >= 0)
    if not len(known):
        return None
    shape = block.values.shape[0], len(indices)
    if not sparse.issparse(block.values) and (3 * len(known) >= shape[1] or np.prod(shape) < 1e4):
        dense = np.zeros(shape)
        dense[:, targets[known]] = block.values[:, known]
        return dense
    source = block.values if sparse.issparse(block.values) else sparse.csr_array(block.values)
    columns = targets[source.indices]
    kept = np.flatnonzero(columns >= 0)
    starts = kept.searchsorted(source.indptr)
    return sparse.csr_array((source.data[kept], columns[kept], starts), shape=shape)
