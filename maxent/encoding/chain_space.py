"""The layout of the weights of a chain or a graph, and their names."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise, product, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxent.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from maxent.design.factor import ChainDesign, PackedWeightLayout
from maxent.design.pair_matrix import PairMatrix
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.vocabulary import Vocabulary
from maxent.features.entries import Entries
from maxent.features.interning import UNKNOWN
from maxent.features.sequences import NODES
from maxent.features.sparsity_pattern import SparsityPattern
from maxent.named import Names

TRANSITION, START, END = "transition", "<start>", "<end>"
ARITIES = 1, 2, 0, 2, 1  # Labels per weight name: 3 feature kinds, transitions, boundaries.


class ChainNames(Names):
    """The names of the weights of some `sections`: an attribute, and then `ARITIES` labels."""

    def __init__(
        self, sections: Sequence[SparsityPattern], labels: Sequence[Hashable], symmetric: bool
    ) -> None:
        super().__init__(())
        self._symmetric = symmetric
        self._sections, self._labels = sections, labels
        self._codes = {label: code for code, label in enumerate(labels)}
        self._starts = compute_offsets(list(map(len, sections)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[Any]:
        for pattern, arity in zip(self._sections, ARITIES, strict=True):
            label_tuples = list(product(self._labels, repeat=arity))
            sizes = np.diff(pattern.starts).tolist()
            attributes = chain.from_iterable(map(repeat, pattern.attributes, sizes, strict=True))
            for attribute, column in zip(attributes, pattern.columns.tolist(), strict=True):
                yield (attribute, *label_tuples[column]) if arity else attribute

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[i] for i in index]
        section = int(self._starts.searchsorted(index, side="right")) - 1
        pattern, arity, section_offset = (
            self._sections[section],
            ARITIES[section],
            index - self._starts[section],
        )
        attribute = pattern.attributes[
            pattern.starts.searchsorted(section_offset, side="right") - 1
        ]
        codes = np.unravel_index(pattern.columns[section_offset], (len(self._labels),) * arity)
        return (attribute, *(self._labels[code] for code in codes)) if arity else attribute

    def get_index(self, name: Hashable) -> int:
        attribute, *labels = name if isinstance(name, tuple) and len(name) > 1 else [name]
        if all(label in self._codes for label in labels):
            codes = [self._codes[label] for label in labels]
            column = compute_label_column(
                sorted(codes) if self._symmetric else codes, len(self._labels)
            )
            for pattern, arity, first in zip(self._sections, ARITIES, self._starts, strict=False):
                span = pattern.get_weight_range(attribute) if arity == len(labels) else range(0)
                for found in np.flatnonzero(pattern.columns[span.start : span.stop] == column):
                    return int(first + span.start + found)
        raise KeyError(name)

    def get_attribute_indices(self, attribute: Hashable) -> list[int]:
        sections = zip(self._sections, self._starts.tolist(), strict=False)
        return [
            start + index
            for pattern, start in sections
            for index in pattern.get_weight_range(attribute)
        ]


def compute_label_column(codes: Sequence[int], n_labels: int) -> int:
    """Return the column index of a tuple of zero, one or two label `codes`."""
    return sum(code * n_labels**power for power, code in enumerate(reversed(codes)))


@dataclass(frozen=True, kw_only=True)
class ChainSpace(FeatureSpace):
    """The weights are those of the `features` of each kind, the transitions, and any `boundaries`.

    `transition_mask` is that of a `Chain`, built from the scheme or function `constraints`.
    """

    features: Sequence[SparsityPattern]
    boundaries: bool
    transition_mask: FloatArray
    constraints: Any
    takes_text: bool = True  # Whether a string is accepted as a sequence of characters.
    ends: bool = True  # Whether the `boundaries` include the end.
    symmetric: bool = False  # Whether (a, b) and (b, a) share one weight, named in class order.

    @classmethod
    def from_patterns(
        cls, classes: NDArray[Any], features: Sequence[SparsityPattern], **fields: Any
    ) -> Self:
        space = cls(classes, Vocabulary(), features=features, **fields)
        for pattern, built_in in zip(features, reversed(space._sections[3:]), strict=False):
            for name in filter(pattern.get_weight_range, built_in.attributes):
                alternative_hint = (
                    "" if name == TRANSITION else ", or in a CRF set boundaries=False"
                )
                raise ValueError(
                    f"A feature is named {name!r}, which is reserved for built-in weights. "
                    f"Rename it{alternative_hint}."
                )
        return space

    @cached_property
    def _sections(self) -> list[SparsityPattern]:
        K = len(self.labels)
        transitions = SparsityPattern.create_full([TRANSITION], K * K)
        if self.symmetric:
            transitions = transitions.take(self._has_transition_weight.ravel())
        ends = [START, END][: self.boundaries * (1 + self.ends)]
        return [*self.features, transitions, SparsityPattern.create_full(ends, K)]

    @cached_property
    def _has_transition_weight(self) -> BoolArray:
        """A (K, K) mask of the transitions that have a weight."""
        mask = np.ones((len(self.labels),) * 2, bool)
        return np.triu(mask) if self.symmetric else mask

    @cached_property
    def names(self) -> Names:
        return ChainNames(self._sections, self.labels, self.symmetric)

    @property
    def shift_invariant_shape(self) -> tuple[int, int]:
        return 0, 1

    @cached_property
    def packed_layout(self) -> PackedWeightLayout:
        K = len(self.labels)
        table = np.arange((K + 1) ** 2, dtype=np.int32).reshape(K + 1, K + 1)
        layouts = [pattern.layout for pattern in self.features]
        starts = compute_offsets(
            [table.size + -table.size % 8, *(layout.size for layout in layouts)]
        )[1:].tolist()
        packed_indices: list[IntArray] = [
            layout.packed_indices + np.int64(start)
            for layout, start in zip(layouts, starts, strict=False)
        ]
        packed_indices += [table[:K, :K][self._has_transition_weight], table[K, :K], table[:K, K]][
            : 1 + len(self._sections[-1].attributes)
        ]
        return PackedWeightLayout(
            np.concatenate(packed_indices), [slice(*bounds) for bounds in pairwise(starts)]
        )

    @cached_property
    def allows_any_length(self) -> bool:
        """Whether some label may start a sequence, follow itself and end it."""
        mask = self.transition_mask
        return bool((mask[-1] + mask.diagonal() + mask[:, -1])[:-1].max() == 0)

    def get_transition_weights(self, weights: FloatArray) -> FloatArray:
        """Return the weights of the transitions, with a row for each previous label."""
        first, table = sum(map(len, self.features)), np.zeros(self._has_transition_weight.shape)
        table[self._has_transition_weight] = weights[first : first + len(self._sections[3])]
        return np.where(self._has_transition_weight, table, table.T)

    def build_chain_design(
        self, starts: IntArray, edge_starts: IntArray, entries: dict[int, Entries]
    ) -> ChainDesign:
        """Encode inputs with these token and edge offsets, taking ownership of `entries`."""
        matrices = {
            kind: PairMatrix.from_entries(kind_entries, self.features[kind])
            for kind, kind_entries in entries.items()
            if kind == NODES or len(self.features[kind])
        }
        return ChainDesign.from_matrices(
            starts, edge_starts, matrices, len(self.labels), self.packed_layout
        )

    def prune_zero_weights(self, weights: FloatArray) -> tuple[Self, FloatArray]:
        *parts, built_in = np.split(weights, np.cumsum(list(map(len, self.features))))
        features = [
            pattern.take(section_weights != 0)
            for pattern, section_weights in zip(self.features, parts, strict=True)
        ]
        kept = np.concatenate(
            [*(section_weights[section_weights != 0] for section_weights in parts), built_in]
        )
        return replace(self, features=features), kept

    def transfer_weights(self, old: FeatureSpace, weights: FloatArray) -> FloatArray:
        assert isinstance(old, ChainSpace)
        labels = np.array([old.label_indices.get(label, UNKNOWN) for label in self.labels])
        label_pairs = labels[:, None] * len(old.labels) + labels
        label_pairs = np.minimum(label_pairs, label_pairs.T) if old.symmetric else label_pairs
        label_pairs[np.minimum.outer(labels, labels) == UNKNOWN] = UNKNOWN
        columns = np.zeros(1, int), labels, label_pairs.ravel()
        parts = np.split(weights, np.cumsum(list(map(len, old._sections)))[:-1])
        # A new name has index -1, which selects the appended zero.
        return np.concatenate(
            [
                np.append(section_weights, 0)[
                    new_pattern.find_indices_in(old_pattern, columns[arity])
                ]
                for new_pattern, old_pattern, section_weights, arity in zip(
                    self._sections, old._sections, parts, ARITIES, strict=True
                )
            ]
        )
