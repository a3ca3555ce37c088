"""The feature space of a model: its features, its labels and the layout of its weights."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from maxent.arrays import FloatArray, IntArray
from maxent.design.base import Design, Matrix, as_matrix
from maxent.encoding.vocabulary import Vocabulary
from maxent.features.blocks import FeatureBlocks
from maxent.features.schema import Schema
from maxent.named import Names
from maxent.runtime.memory import require_memory

INTERCEPT, PRIOR = "intercept", "<prior>"


@dataclass(frozen=True)
class FeatureSpace:
    """The weights are a table of `attributes` by `classes`, then those of the `joint` features.

    Attributes
    ----------
    schema : how tables are read, if the training inputs were one.
    intercept : whether the table has a last row for a constant attribute.
    reference : the index of a class that has no column in the table.
    log_odds : whether there are two classes and one score, that of the second.
    """

    classes: NDArray[Any]
    attributes: Vocabulary
    joint: Vocabulary = field(default_factory=Vocabulary)
    schema: Schema | None = None
    intercept: bool = False
    reference: int | None = None
    log_odds: bool = False
    intercept_name: str = INTERCEPT

    @cached_property
    def labels(self) -> list[Any]:
        """The classes as built-in Python objects."""
        return list(self.classes.tolist())

    @cached_property
    def label_indices(self) -> dict[Hashable, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def table_labels(self) -> list[Any]:
        """The label of each column of the table."""
        omitted_index = 0 if self.log_odds else self.reference
        return [label for index, label in enumerate(self.labels) if index != omitted_index]

    @cached_property
    def names(self) -> Names:
        rows = (
            _NamesWithIntercept(self.attributes.names, self.intercept_name)
            if self.intercept
            else self.attributes.names
        )
        return Names(rows, None if self.log_odds else self.table_labels, self.joint.names)

    @property
    def n_penalized(self) -> int:
        """The number of weights before the intercepts."""
        return len(self.names) - self.intercept * self.names.width

    @property
    def shift_invariant_shape(self) -> tuple[int, int]:
        """The shape of the table, if adding one number to a whole row changes no probability."""
        has_reference = self.log_odds or self.reference is not None or not self.labels
        return (0, 1) if has_reference else (len(self.names.attributes), len(self.labels))

    @property
    def is_single_table(self) -> bool:
        """Whether the scores are the input columns times the result of `get_weight_table`."""
        if not (schema := self.schema) or schema.features is not None or schema.coded_columns:
            return False
        return not self.joint.groups and self.attributes.groups == [schema.columns]

    def include_incomplete_rows(self) -> Self:
        """Return the same space, in which labeled rows with an empty cell are not dropped."""
        if not (self.schema and self.schema.drops_incomplete):
            return self
        return replace(self, schema=replace(self.schema, drops_incomplete=False))

    def add_features(self, schema: Schema | None, feature_blocks: FeatureBlocks) -> Self:
        """Return the space with the new features of more training rows, and their `schema`."""
        # A feature of the old schema that has no weight is a base level.
        known = self.schema.features or () if self.schema else ()
        attributes = self.attributes.add_features(feature_blocks, known)
        if attributes is self.attributes and schema is self.schema:
            return self
        return replace(self, attributes=attributes, schema=schema)

    def get_weight_table(self, weights: FloatArray) -> FloatArray:
        """Return the table in some `weights`, with a column of zeros for any reference."""
        table = weights[: self.names.n_paired].reshape(-1, self.names.width)
        return table if self.reference is None else np.insert(table, self.reference, 0, axis=1)

    def build_design(
        self,
        attributes: FeatureBlocks,
        joint: FeatureBlocks | None = None,
        candidates: Sequence[Sequence[Hashable]] | None = None,
    ) -> Design:
        """Encode inputs, whose outcomes are the classes unless they have `candidates`."""
        n_inputs = attributes.n_rows
        per_label = self.attributes.encode_blocks(attributes)
        joint_matrices = self.joint.encode_blocks(joint) if joint else ()
        if candidates is not None:
            paired = tuple(self._expand_to_candidates(matrix, candidates) for matrix in per_label)
            return Design(n_inputs, sum(map(len, candidates)), joint=paired + joint_matrices)
        width = 1 if self.log_odds else len(self.labels)
        return Design(
            n_inputs,
            n_inputs * width,
            per_label,
            joint_matrices,
            width,
            self.reference,
            self.intercept,
        )

    def _expand_to_candidates(
        self, matrix: Matrix, candidates: Sequence[Sequence[Hashable]]
    ) -> Matrix:
        """Repeat each input's attributes for its candidates, in the columns of their labels."""
        sizes, attributes = list(map(len, candidates)), matrix.to_sparse()
        n_entries = np.diff(attributes.indptr) @ np.array(sizes, float)
        description = f"A design of {n_entries:,.0f} feature values"
        require_memory(50 * n_entries, description, "Use fewer features or candidates.")
        labels = _find_indices(
            (y for label_list in candidates for y in label_list), self.label_indices
        )
        rows = attributes[np.repeat(np.arange(len(sizes)), sizes)]
        labels = np.repeat(labels, np.diff(rows.indptr))
        columns = rows.indices.astype(np.int64) * len(self.labels) + np.maximum(labels, 0)
        shape = rows.shape[0], rows.shape[1] * len(self.labels)
        return as_matrix(sparse.csr_array((rows.data * (labels >= 0), columns, rows.indptr), shape))

    def prune_zero_weights(self, weights: FloatArray) -> tuple[Self, FloatArray]:
        """Return a space without most features whose `weights` are zero, and the others' weights.

        Table columns are all kept, since they are read by position. Text features may be pruned.
        """
        if (self.schema or self.intercept) and not (self.schema and self.schema.text):
            return self, weights
        names = self.names
        table, joint_weights = (
            weights[: names.n_paired].reshape(-1, names.width or 1),
            weights[names.n_paired :],
        )
        used = np.asarray(table.any(axis=1))
        if self.schema:
            used[: len(self.attributes.names)] |= [
                name in (self.schema.features or ()) for name in self.attributes.names
            ]
            used[len(self.attributes.names) :] = True
        space = replace(
            self, attributes=self.attributes.take(used), joint=self.joint.take(joint_weights != 0)
        )
        return space, np.append(table[used], joint_weights[joint_weights != 0])

    def transfer_weights(self, old: FeatureSpace, weights: FloatArray) -> FloatArray:
        """Return the `weights` of an `old` space in this one's order, with zeros for new names."""
        old_names, new_names = old.names, self.names
        rows, columns, joint = (
            _find_indices(new, {name: index for index, name in enumerate(known)})
            for known, new in (
                (old_names.attributes, new_names.attributes),
                (old.table_labels, self.table_labels),
                (old_names.joint, new_names.joint),
            )
        )
        # A new name has index -1, which selects the appended zero.
        table = weights[: old_names.n_paired].reshape(len(old_names.attributes), old_names.width)
        table, joint_weights = np.pad(table, (0, 1)), np.append(weights[old_names.n_paired :], 0)
        return np.concatenate([table[np.ix_(rows, columns)].ravel(), joint_weights[joint]])


def _find_indices(names: Any, known: Mapping[Hashable, int]) -> IntArray:
    return np.fromiter(map(known.get, names, repeat(-1)), np.intp)


@dataclass(frozen=True)
class _NamesWithIntercept(Sequence[str]):
    """A possibly lazy sequence of names, followed by the name of the intercept."""

    names: Sequence[str]
    intercept_name: str

    def __len__(self) -> int:
        return len(self.names) + 1

    def __iter__(self) -> Iterator[str]:
        return chain(self.names, [self.intercept_name])

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return self.intercept_name if index == len(self.names) else self.names[index]
