"""Feature templates in CRF++'s syntax (https://taku910.github.io/crfpp/)."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import IntArray
from maxent.decoding import read_text
from maxent.features.interning import PADDING_BYTES, Utf8Array
from maxent.features.keys import format_key
from maxent.runtime.cpython_api import copy_bytes
from maxent.runtime.jit import jit_inline, jit_kernel

_MACRO = re.compile(r"%x\[\s*([-+]?\d{1,9})\s*,\s*(\d{1,9})\s*\]", re.ASCII)
_MAX_ROW_OFFSET = 10_000  # CRF++ itself limits row offsets to 8.
_ROW_TYPES = frozenset((tuple, list))
_LINE_END = -1  # The column value of a line's last segment, which has no macro.


class _Line(NamedTuple):
    number: int
    text: str


class Template:
    """Features of tokens that are tuples of columns, in CRF++'s syntax.

    A ``U`` line makes a feature for each label, and a ``B`` line one for each pair of labels. The
    feature's name is the line, with each ``%x[row,column]`` replaced by that column of the token
    at offset `row`. Sequences are padded with ``_B-1``, ``_B-2``, ... and ``_B+1``, ....

    Examples
    --------
    >>> from maxent import CRF
    >>> model = CRF(Template("U0:%x[-1,0]/%x[0,1]")).fit([[("a", "DT"), ("cat", "NN")]], [[1, 2]])
    >>> list(model.weights_)[:2]
    [('U0:_B-1/DT', 1), ('U0:a/NN', 2)]
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ValueError(
                f"Template expects a string, not {text!r:.60}. For a file, use Template.read."
            )
        self.text = text
        numbered_lines = enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1)
        lines = [_Line(number, line.strip()) for number, line in numbered_lines]
        lines = [_validate_line(line) for line in lines if line.text and line.text[0] != "#"]
        if not lines:
            raise ValueError("The template has no U or B line. Add one, such as U01:%x[0,0].")
        self.unigrams = TemplateExpander([line for line in lines if line.text[0] in "Uu"])
        # A B line with no macro stands for the transitions, which every CRF has.
        self.bigrams = TemplateExpander(
            [line for line in lines if line.text[0] in "Bb" and "%" in line.text]
        )

    @classmethod
    def read(cls, path: str | PathLike[str], encoding: str | None = None) -> Self:
        """Return the template in a file."""
        text = read_text(path, encoding)
        try:
            return cls(text)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def n_columns(self) -> int:
        """The minimum number of columns that a token must have."""
        return max(self.unigrams.widest_line[0], self.bigrams.widest_line[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


def _validate_line(line: _Line) -> _Line:
    literal_text = _MACRO.sub("", line.text)
    if line.text[0] not in "UuBb":
        hint = "Start it with U, B or #. For Wapiti's *, write a U line and a B line."
        hint += " For a file's name, use Template.read." if line.number == 1 else ""
    elif re.search(r"%[XtTmM]\[", literal_text):
        hint = "Only %x is supported. For Wapiti's %X, %t and %m, add a column or use per_label."
    elif "%" in literal_text:
        hint = "Write each macro as %x[row,column], with a column from 0 up."
    elif any(abs(int(row)) > _MAX_ROW_OFFSET for row, _ in _MACRO.findall(line.text)):
        hint = f"A row may be at most {_MAX_ROW_OFFSET:,} tokens away."
    else:
        return line
    raise ValueError(f"Line {line.number} of the template is {line.text!r:.80}. {hint}")


class TemplateExpander:
    """Template lines split into segments: literal text followed by a macro or the line's end."""

    def __init__(self, lines: list[_Line]) -> None:
        self.lines = lines
        # Derives the columns that the macros read from a token's input columns.
        self.token_transform: Callable[[Any], Any] | None = None
        texts, macros, self.widest_line = [], [], (0, _Line(0, ""))
        for line in lines:
            parts = _MACRO.split(line.text)
            line_macros = list(zip(map(int, parts[1::3]), map(int, parts[2::3]), strict=True))
            texts += parts[::3]
            macros += [*line_macros, (0, _LINE_END)]
            self.widest_line = max(
                [self.widest_line, *((column + 1, line) for _, column in line_macros)]
            )
        self._macros = np.array(macros, np.int64).reshape(-1, 2)
        max_offset = int(np.abs(self._macros[:, 0]).max(initial=0))
        padding = [f"_B{side}{distance}" for distance in range(1, max_offset + 1) for side in "-+"]
        self._literals = Utf8Array.from_strings(texts + padding)
        # An upper bound on the bytes in a token's names, excluding the cell values.
        self._max_literal_bytes = int(self._literals.starts[len(texts)]) + len(macros) * len(
            f"_B-{max_offset}"
        )

    def expand_tokens(
        self,
        tokens: list[Any],
        starts: IntArray,
        n_skipped: int,
        format_location: Callable[[int], str],
        uses_format_1_names: bool,
    ) -> tuple[IntArray, Utf8Array]:
        """Return row offsets and names. The first `n_skipped` tokens of a sequence get no names."""
        cells, width = self._encode_cells(
            tokens, format_location, str if uses_format_1_names else format_key
        )
        n_macros = len(self._macros) - len(self.lines)
        text = np.empty(
            len(tokens) * self._max_literal_bytes + len(cells.text) * n_macros + PADDING_BYTES,
            np.uint8,
        )
        row_starts = np.zeros(len(tokens) + 1, np.int64)
        ends = np.zeros(len(tokens) * len(self.lines) + 1, np.int64)
        _expand_macros(
            starts, n_skipped, *cells, width, *self._literals, self._macros, row_starts, ends, text
        )
        return row_starts, Utf8Array(text, ends[: row_starts[-1] + 1])

    def _encode_cells(
        self,
        tokens: list[Any],
        format_location: Callable[[int], str],
        format_cell: Callable[[Any], str],
    ) -> tuple[Utf8Array, int]:
        """Return the tokens' cells in row-major order, and the number of columns per token."""
        required_width, line = self.widest_line
        if not _ROW_TYPES.issuperset(map(type, tokens)):
            tokens = [
                _get_token_columns(token, row, format_location) for row, token in enumerate(tokens)
            ]
        tokens = list(map(self.token_transform, tokens)) if self.token_transform else tokens
        widths = set(map(len, tokens))
        if min(widths, default=required_width) < required_width:
            row = next(row for row, token in enumerate(tokens) if len(token) < required_width)
            raise ValueError(
                f"Line {line.number} of the template, {line.text!r:.80}, reads column "
                f"{required_width - 1}, but {format_location(row)} is {tokens[row]!r:.80}. "
                "Columns count from 0."
            )
        if widths != {required_width}:
            tokens = [token[:required_width] for token in tokens]
        cells = list(chain.from_iterable(tokens))
        try:
            return Utf8Array.from_strings(cells), required_width
        except TypeError:
            return Utf8Array.from_strings(list(map(format_cell, cells))), required_width


def _get_token_columns(
    token: Any, row: int, format_location: Callable[[int], str]
) -> Sequence[Any]:
    if isinstance(token, str):
        return (token,)
    if isinstance(token, tuple | list) or (isinstance(token, np.ndarray) and token.ndim == 1):
        return list(token)
    raise ValueError(
        f"{format_location(row)} is {token!r:.60}. A template needs tokens that are "
        "tuples of columns, "
        "such as ('cat', 'NN'), or single strings."
    )


@jit_kernel
def _expand_macros(
    starts: IntArray,
    n_skipped: int,
    cells: IntArray,
    cell_starts: IntArray,
    width: int,
    literals: IntArray,
    literal_starts: IntArray,
    macros: IntArray,
    row_starts: IntArray,
    ends: IntArray,
    text: IntArray,
) -> None:
    """Write each token's offset to `row_starts`, each name's to `ends`, and bytes to `text`."""
    n_names = end = 0
    for s in range(len(starts) - 1):
        for t in range(starts[s], starts[s + 1]):
            for piece in range(len(macros) if t >= starts[s] + n_skipped else 0):
                end = _append_string(literals, literal_starts, piece, text, end)
                row, column = t + macros[piece, 0], macros[piece, 1]
                if column == _LINE_END:
                    n_names += 1
                    ends[n_names] = end
                elif starts[s] <= row < starts[s + 1]:
                    end = _append_string(cells, cell_starts, row * width + column, text, end)
                else:
                    padding_index = max(2 * (starts[s] - row - 1), 2 * (row - starts[s + 1]) + 1)
                    end = _append_string(
                        literals, literal_starts, len(macros) + padding_index, text, end
                    )
            row_starts[t + 1] = n_names


@jit_inline
def _append_string(source: IntArray, starts: IntArray, i: int, text: IntArray, end: int) -> int:
    length = int(starts[i + 1] - starts[i])
    copy_bytes(np.int64(text.ctypes.data) + end, np.int64(source.ctypes.data) + starts[i], length)
    return end + length
