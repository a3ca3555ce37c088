"""Incremental reading of sequences, and the calls to a chain's feature functions."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise, product, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from maxent.arrays import IntArray
from maxent.features.blocks import UNNAMED_VECTOR_KEY
from maxent.features.entries import EntryReader
from maxent.features.frame_columns import FrameColumns
from maxent.features.frames import as_frame
from maxent.features.functions import (
    FeatureFunctions,
    Function,
    ProgressCallback,
    annotate_call_error,
    check_split_conjunction,
    collect_results,
)
from maxent.features.input_copier import InputCopier
from maxent.features.snapshots import materialize_items, snapshot_value
from maxent.features.sparsity_pattern import SparsityPattern
from maxent.features.values import format_level
from maxent.runtime.memory import require_memory

_CHUNK_SIZE = 2_048  # Rows per chunk, small enough that their values stay in cache.
_MIN_BULK_SEQUENCES = 8  # The minimum sequence count for `add_sequences`.

NODES, EDGES, JOINT = range(3)  # Feature kinds: per label, per transition, and joint.


class _Source(NamedTuple):
    """A feature function, the kind of its features, and its values for the current chunk."""

    kind: int
    name: str
    function: Function
    values: list[Any]


class SequenceReader:
    """Encodes the features of sequences, by kind. If `fitted` is None, it builds the vocabularies.

    A row is a token. For the `JOINT` kind it is a token and a pair of `labels`; a first token has
    no previous label, and uses only its first ``len(labels)`` rows. If `streamed` is true, the
    producer may overwrite a sequence to yield the next. `location_format` formats the locations
    in messages.
    """

    def __init__(
        self,
        functions: FeatureFunctions | None,
        fitted: Sequence[SparsityPattern] | None,
        labels: Sequence[Any] = (),
        takes_text: bool = True,
        location_format: str = "X[{}][{}]",
        streamed: bool = False,
    ) -> None:
        self._location_format, self._is_streamed, self._is_training = (
            location_format,
            streamed,
            fitted is None,
        )
        self._columns = fitted[NODES].value_types.frame_columns if fitted else None
        self._functions, self._labels = functions, labels
        self._takes_text, self.has_seen_text = takes_text and functions is not None, False
        # The token offsets of all sequences, and the index of the chunk's first sequence.
        self._starts, self._chunk_start = [0], 0
        self._sequences: list[Any] = []
        self._sources: list[_Source] = []
        kinds = {NODES}
        if functions:
            groups = functions.per_label, functions.per_transition, functions.joint
            self._sources = [
                _Source(k, *named_function, [])
                for k, group in enumerate(groups)
                for named_function in group
            ]
            kinds.update(source.kind for source in self._sources)
            kinds.update(EDGES for template in functions.templates if template.bigrams.lines)
        self.readers = {
            kind: EntryReader(
                fitted[kind].attributes if fitted else None,
                dense=kind != JOINT,
                value_types=fitted[kind].value_types.create_empty() if fitted else None,
            )
            for kind in sorted(kinds)
        }
        self._rows_per_token = len(labels) ** 2 if JOINT in kinds else 1

    def add_sequence(self, x: Any) -> int:
        """Read a sequence, and return its length."""
        if type(x) is not list:
            x = self._align_frame(self._validate_sequence(x))
        for source in self._sources:
            self._call_source(source, x)
        if not self._functions or self._functions.templates:
            if type(x) is list:
                self._sequences.append(snapshot_value(x) if self._is_streamed else x)
            else:
                self._sequences.append(_extract_tokens(x, bool(self._functions), self._is_streamed))
        length = len(self._sequences[-1] if self._sequences else x)
        self._starts.append(self._starts[-1] + length)
        if (
            self._starts[-1] - self._starts[self._chunk_start]
        ) * self._rows_per_token >= _CHUNK_SIZE:
            self._flush_chunk()
        return length

    def can_add_in_bulk(self, X: Any) -> bool:
        """Return whether `add_sequences` applies: `X` has many lists and no function is called."""
        is_large_batch = type(X) is list and len(X) >= _MIN_BULK_SEQUENCES and not self._sources
        return is_large_batch and set(map(type, X)) == {list}

    def add_sequences(self, X: list[list[Any]], progress: ProgressCallback) -> None:
        """Read all sequences in the same chunks as `add_sequence`, without a per-sequence loop."""
        starts = [0, *accumulate(map(len, X))]
        while (first := self._chunk_start) < len(X):
            stop = min(bisect_left(starts, starts[first] + _CHUNK_SIZE, first), len(X))
            self._sequences = X[first:stop]
            self._starts += starts[first + 1 : stop + 1]
            self._flush_chunk()
            progress(stop, len(X))

    def finish_reading(self) -> IntArray:
        """Flush the last chunk, and return the token offset of each sequence."""
        self._flush_chunk()
        if self._is_training:
            self.readers[NODES].value_types.frame_columns = self._columns
        return np.array(self._starts)

    def _align_frame(self, x: Any) -> Any:
        """Align a frame's columns with the training columns, which the first frames determine."""
        if not hasattr(x, "columns"):
            return x
        if self._columns and (self._columns.is_positional or not self._is_training):
            name = self._location_format.removesuffix("[{}]").format(len(self._starts) - 1)
            x = self._columns.align_frame(x, name)
        if self._is_training:
            templates = self._functions.templates if self._functions else ()
            column_count = max((template.n_columns for template in templates), default=0)
            if columns := FrameColumns.from_frame(x, column_count if self._functions else None):
                self._columns = self._columns + columns if self._columns else columns
        return x

    def _validate_sequence(self, x: Any) -> Any:
        self.has_seen_text |= isinstance(x, str)
        is_single_value = isinstance(x, Mapping | Set | bytes) or (
            self.has_seen_text and not self._takes_text
        )
        is_iterable = isinstance(x, Iterable) and getattr(x, "ndim", None) != 0
        is_iterable = is_iterable or hasattr(x, "column_names")  # An Arrow table has no `__iter__`.
        if is_single_value or not (is_iterable or (self._functions and isinstance(x, Sized))):
            raise ValueError(
                f"X[{len(self._starts) - 1}] is {x!r:.60}, which is no sequence of tokens. "
                "X is a list of sequences: for a single one, give [sequence]."
            )
        if sparse.issparse(x) and not self._functions:
            width = self.readers[NODES].value_types.vector_lengths.setdefault(
                UNNAMED_VECTOR_KEY, x.shape[-1]
            )
            if x.shape[1:] != (width,):
                raise ValueError(
                    f"X[{len(self._starts) - 1}] has shape {x.shape}. Expected one row per token, "
                    f"with {width} columns in every sequence."
                )
        if isinstance(x, Sized) or sparse.issparse(x):
            return x
        return materialize_items(x, self._token_copier if self._sources else snapshot_value)

    @cached_property
    def _token_copier(self) -> InputCopier:
        return InputCopier()

    def _call_source(self, source: _Source, x: Any) -> None:
        kind, name, function, values = source
        initial_count, labels = len(values), self._labels
        if kind == JOINT:
            n_rows = (self._starts[-1] + len(x)) * self._rows_per_token
            description = f"Calling {name!r} for {n_rows:,} tokens and pairs of labels"
            require_memory(
                30 * n_rows, description, "per_label and per_transition are called once per token."
            )
        try:
            if kind != NODES and len(x):
                collect_results(
                    values, function, product([x], [0], [None], labels if kind == JOINT else ())
                )
                values += [None] * (len(labels) * (len(labels) - 1) if kind == JOINT else 1)
            if kind == JOINT:
                collect_results(values, function, product([x], range(1, len(x)), labels, labels))
            else:
                collect_results(values, function, zip(repeat(x), range(kind == EDGES, len(x))))
        except Exception as error:
            call_signature = "f(x, t, previous, label)" if kind == JOINT else "g(x, t)"
            location = self._format_location(
                len(self._starts) - 1, len(values) - initial_count, kind
            )
            annotate_call_error(error, name, function, call_signature, location)
            raise
        if kind == JOINT and self._is_training and not self._starts[-1] and len(values) > 1:
            check_split_conjunction(name, values[:2], labels[:2])

    def _flush_chunk(self) -> None:
        n_tokens = self._starts[-1] - self._starts[self._chunk_start]
        if n_tokens:
            format_location = partial(self._format_chunk_location, NODES)
            if self._functions:
                self._expand_templates(format_location)
            else:
                self._read_tokens(format_location)
            for source_index, (kind, name, _, values) in enumerate(self._sources):
                self.readers[kind].add_values(
                    values, partial(self._format_chunk_location, kind), name, source_index
                )
                # A function of transitions is not called on sequences of one token.
                if self._is_training and (kind != EDGES or self._has_transitions()):
                    self.readers[kind].value_types.record_results(source_index, name, values)
                values.clear()
            for kind, reader in self.readers.items():
                reader.flush_chunk(n_tokens * (self._rows_per_token if kind == JOINT else 1))
        self._sequences, self._chunk_start = [], len(self._starts) - 1

    def _has_transitions(self) -> bool:
        return any(stop - start > 1 for start, stop in pairwise(self._starts[self._chunk_start :]))

    def _read_tokens(self, format_location: Callable[[int], str]) -> None:
        sequences, reader = self._sequences, self.readers[NODES]
        if len(sequences) == 1 and type(sequences[0]) is list:
            return reader.add_values(sequences[0], format_location)
        nonempty = list(filter(len, sequences))
        if list not in map(type, nonempty) and len({x.shape[1] for x in nonempty}) == 1:
            return reader.add_values(np.concatenate(nonempty), format_location)
        return reader.add_values(list(chain.from_iterable(sequences)), format_location)

    def _expand_templates(self, format_location: Callable[[int], str]) -> None:
        assert self._functions
        if not self._functions.templates:
            return
        tokens = list(chain.from_iterable(self._sequences))
        starts = np.array(self._starts[self._chunk_start :]) - self._starts[self._chunk_start]
        for source, template in enumerate(self._functions.templates, len(self._sources)):
            for kind, expander in ((NODES, template.unigrams), (EDGES, template.bigrams)):
                if expander.lines:
                    is_format_1 = self.readers[kind].value_types.uses_format_1_names
                    names = expander.expand_tokens(
                        tokens, starts, int(kind == EDGES), format_location, is_format_1
                    )
                    self.readers[kind].add_names(*names, source)

    def _format_chunk_location(self, kind: int, row: int) -> str:
        """Format the location of `row` of the current chunk, for a message."""
        size = self._rows_per_token if kind == JOINT else 1
        row += self._starts[self._chunk_start] * size
        i = int(np.searchsorted(self._starts, row // size, side="right")) - 1
        return self._format_location(i, row - self._starts[i] * size, kind)

    def _format_location(self, i: int, row: int, kind: int) -> str:
        if kind != JOINT:
            return self._location_format.format(i, row)
        t, pair = divmod(int(row), self._rows_per_token)
        previous, label = divmod(pair, len(self._labels))
        previous_label = self._labels[previous] if t else None
        return f"X[{i}][{t}] and the labels {previous_label!r} and {self._labels[label]!r}"


def _extract_tokens(x: Any, as_columns: bool, streamed: bool) -> Any:
    """Return a list of a sequence's tokens, or a copy of an array of rows of numbers."""
    if isinstance(x, np.ndarray):
        is_numeric = x.ndim == 2 and x.dtype.kind in "biuf" and not as_columns
        if is_numeric:
            return np.ma.filled(x.astype(float), np.nan).view(np.ndarray)
        return list(snapshot_value(x) if streamed else x)
    if sparse.issparse(x):
        table = sparse.csr_array(x, copy=True)
        table.sum_duplicates()
        names, values = [f"x{column}" for column in table.indices.tolist()], table.data.tolist()
        row_ranges = pairwise(table.indptr.tolist())
        return [dict(zip(names[i:j], values[i:j], strict=True)) for i, j in row_ranges]
    if (frame := as_frame(x)) is None:
        return list(map(snapshot_value, x)) if streamed else materialize_items(x)
    rows = list(
        zip(*(_extract_cells(column, as_columns) for _, column in frame.items()), strict=True)
    )
    rows = rows or [()] * len(frame)
    return rows if as_columns else [dict(zip(frame.columns, row, strict=True)) for row in rows]


def _extract_cells(column: Any, as_text: bool) -> list[Any]:
    """Return a column's cells. Categories become strings, and missing text becomes "missing"."""
    coded = column.dtype.name == "category"
    if column.dtype.kind in "biuf" and not (coded or as_text):
        return list(column.to_numpy(float, na_value=np.nan).tolist())
    cells = map(format_level, column.tolist()) if coded else column.tolist()
    return [
        "missing" if empty else cell
        for cell, empty in zip(cells, column.isna().tolist(), strict=True)
    ]
