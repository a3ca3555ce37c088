"""Incremental encoding of token labels. Each is one label, a set of labels, or None."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.encoding.labels import (
    UNKNOWN,
    as_label_list,
    find_sorted_labels,
    get_label_members,
    is_missing,
    is_tensor_type,
)
from maxent.errors import format_items
from maxent.features.blocks import ValueTypes
from maxent.features.interning import StringInterner
from maxent.features.keys import unwrap_scalar
from maxent.features.native_extractor import extract_native
from maxent.objective.targets import PartialLabels, StructuredLabels


@dataclass(frozen=True)
class _LabelSet:
    """A hashable set of labels. A frozenset cannot be used, because it is itself a valid label."""

    members: tuple[Hashable, ...]


def as_token_label_list(labels: Any, location: str) -> list[Any] | None:
    """Return one sequence's labels as a list, or None if it has none."""
    if labels is None or type(labels) is list:
        return labels
    if isinstance(labels, str | bytes | Mapping | Set) or not isinstance(labels, Iterable):
        raise ValueError(
            f"{location} is {labels!r:.60}. Give a list of labels, one for each token."
        )
    return as_label_list(labels)


class _LabelCodes(dict[Any, int]):
    """Assigns the next code to each new label. A 0-d tensor gets the code of its scalar."""

    def __missing__(self, label: Any) -> int:
        return self.setdefault(
            unwrap_scalar(label) if is_tensor_type(type(label)) else label, len(self)
        )


class LabelReader:
    """Reads the argument `name`, a sequence at a time."""

    def __init__(self, name: str) -> None:
        self._argument_name = name
        self._code_by_label: dict[Any, int] = _LabelCodes()
        self._codes = array("i")

    def add_sequence(self, i: int, labels: Any, n_tokens: int | None = None) -> None:
        """Read the labels of sequence `i`."""
        labels = as_token_label_list(labels, f"{self._argument_name}[{i}]")
        labels = [None] * (n_tokens or 0) if labels is None else labels
        if n_tokens is not None and len(labels) != n_tokens:
            raise ValueError(
                f"{self._argument_name}[{i}] has {len(labels)} labels, "
                f"but X[{i}] has {n_tokens} tokens, so "
                f"position {min(len(labels), n_tokens)} has only one of the two. "
                f"Check that X and {self._argument_name} were split and filtered in the same way."
            )
        try:
            codes = list(map(self._code_by_label.__getitem__, labels))
        except TypeError:
            codes = [
                self._code_by_label[self._make_label_key(label, i, t)]
                for t, label in enumerate(labels)
            ]
        self._codes.fromlist(codes)

    def add_sequences(self, y: Any, lengths: list[int]) -> bool:
        """Read `y` in bulk if it is lists of strings of these `lengths`. Return whether it is."""
        if type(y) is not list or set(map(type, y)) != {list}:
            return False
        starts, names, _, others = extract_native(y, ValueTypes(), False)
        if len(others) or np.diff(starts).tolist() != lengths:
            return False
        self._codes.frombytes((interner := StringInterner()).intern_names(names).tobytes())
        self._code_by_label.update(zip(interner, count(), strict=False))
        return True

    def _make_label_key(self, label: Any, i: int, t: int) -> Hashable:
        members = tuple(get_label_members(label, f"{self._argument_name}[{i}][{t}]"))
        return _LabelSet(members) if len(members) > 1 else members[0]

    def get_classes(self) -> list[Any]:
        """Return the labels that occur, alone or in sets."""
        members = (label for raw_label in self._code_by_label for label in _get_members(raw_label))
        return find_sorted_labels([y for y in members if not is_missing(y)])

    def build_token_labels(
        self, starts: IntArray, label_indices: Mapping[Hashable, int]
    ) -> TokenLabels:
        """Return the encoded labels, given the sequence offsets and the index of each class."""
        class_masks = np.zeros((len(self._code_by_label), len(label_indices)), bool)
        for row, raw_label in zip(class_masks, self._code_by_label, strict=True):
            row[
                [
                    label_indices[label]
                    for label in _get_members(raw_label)
                    if label in label_indices
                ]
            ] = True
            row |= raw_label is None
        labels = TokenLabels(
            self._argument_name,
            starts,
            np.array(self._codes),
            class_masks,
            list(self._code_by_label),
        )
        for code, raw_label in enumerate(self._code_by_label):
            if raw_label is not None and any(map(is_missing, _get_members(raw_label))):
                raise ValueError(
                    f"{labels.describe_token(int(np.argmax(labels.codes == code)))}, "
                    "which is not a valid label. "
                    "For a token whose label is unknown, give None."
                )
        return labels


def _get_members(raw_label: Any) -> Sequence[Hashable]:
    return raw_label.members if isinstance(raw_label, _LabelSet) else [raw_label]


@dataclass(frozen=True)
class TokenLabels:
    """Token t allows the classes ``class_masks[codes[t]]``, given as ``raw_labels[codes[t]]``."""

    argument_name: str
    starts: IntArray
    codes: IntArray
    class_masks: BoolArray
    raw_labels: list[Any]

    def describe_token(self, token: int) -> str:
        """Format the index and label of `token` for an error message."""
        i = int(self.starts.searchsorted(token, side="right")) - 1
        return f"{self.argument_name}[{i}][{token - self.starts[i]}] is {self.format_label(token)}"

    def format_label(self, token: int) -> str:
        raw_label = self.raw_labels[self.codes[token]]
        raw_label = raw_label.item() if isinstance(raw_label, np.generic) else raw_label
        return (
            f"{{{format_items(raw_label.members)}}}"
            if isinstance(raw_label, _LabelSet)
            else f"{raw_label!r:.60}"
        )

    def describe_unknown_label(self, classes: Sequence[Any]) -> str:
        """Describe the first label that is not among the classes; return "" if all are."""
        if (known := np.asarray(self.class_masks.any(axis=1))).all():
            return ""
        return (
            f"{self.describe_token(int(known[self.codes].argmin()))}, "
            "which is not among the model's "
            f"labels: {format_items(classes)}. Correct the label, or give None."
        )

    @cached_property
    def allowed_mask(self) -> BoolArray:
        """The mask of the allowed classes of each token, of shape (n_tokens, K)."""
        return self.class_masks[self.codes]

    def build_target(self, weights: FloatArray) -> StructuredLabels | PartialLabels:
        sizes = self.class_masks.sum(axis=1)
        if (sizes > 1).any():
            return PartialLabels(self.allowed_mask.ravel(), weights)
        outcomes = np.where(sizes, self.class_masks.argmax(axis=1), UNKNOWN).astype(np.int32)
        return StructuredLabels(outcomes[self.codes], weights, self.starts)

    def encode_label_pairs(self, ends: IntArray | None = None) -> tuple[IntArray, BoolArray]:
        """Return codes and masks for the label pairs at the `ends` of edges, or along a chain."""
        before, after = (np.roll(self.codes, 1), self.codes) if ends is None else self.codes[ends.T]
        distinct, pair_codes = np.unique(
            before.astype(np.int64) * len(self.class_masks) + after, return_inverse=True
        )
        first, second = (
            self.class_masks[codes] for codes in divmod(distinct, len(self.class_masks))
        )
        tables = first[:, :, None] & second[:, None]
        return pair_codes.astype(np.int32), tables.reshape(-1, self.class_masks.shape[1] ** 2)
