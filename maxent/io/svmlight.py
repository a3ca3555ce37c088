"""Reader for the SVMlight and LIBSVM format: lines of ``label index:value ... # comment``."""

import re
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from maxent.arrays import BoolArray, FloatArray, IntArray, SparseArray, compute_offsets
from maxent.errors import warn
from maxent.io.source import TextSource, read_source
from maxent.runtime.thread_pool import map_in_threads, use_thread_pool

MAX_FEATURE_INDEX = 1_000_000_000
_BLOCK_SIZE = 500_000  # Characters per parsed block.
_NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


class SvmlightData(NamedTuple):
    """A file's matrix, its labels (None if it has none), and whether its indices are zero-based."""

    X: SparseArray
    y: NDArray[Any] | None
    zero_based: bool


def read_svmlight(
    path: Any,
    *,
    n_features: int | None = None,
    zero_based: bool | None = None,
    encoding: str | None = None,
) -> tuple[SparseArray, NDArray[Any] | None]:
    """Return a CSR array and the labels: integers if all are integral, or None if absent.

    Parameters
    ----------
    path, encoding
        As for `read_table`.
    n_features : int or None
        The column count. For a test file, pass that of the training file; larger indices are
        dropped.
    zero_based : bool or None
        Whether the indices are zero-based. By default, they are if any index is 0.

    Examples
    --------
    >>> from io import StringIO
    >>> X, y = read_svmlight(StringIO("+1 1:0.5 3:2 # a comment\\n-1 qid:7 2:1\\n"))
    >>> X.toarray().tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]], [1, -1])
    """
    return parse_svmlight(read_source(path, encoding), n_features, zero_based)[:2]


def parse_svmlight(
    source: TextSource, n_features: int | None, zero_based: bool | None
) -> SvmlightData:
    if n_features is not None and not (isinstance(n_features, int | np.integer) and n_features > 0):
        raise ValueError(f"n_features is {n_features!r:.60}. Expected a positive integer or None.")
    text, block_offsets = source.text, [0]
    while block_offsets[-1] < len(text):
        block_offsets.append(text.find("\n", block_offsets[-1] + _BLOCK_SIZE) + 1 or len(text))
    with use_thread_pool(None):
        blocks = map_in_threads(
            lambda bounds: _parse_block(source, *bounds), list(pairwise(block_offsets))
        )
    labels, sizes, indices, values = map(np.concatenate, zip(*blocks, strict=True))
    if not len(indices) and not (len(labels) and n_features):
        raise ValueError(f"{source.name} has no index:value pair, such as 3:0.5.")
    row_offsets = compute_offsets(sizes)

    def build_row_error(row: Any, message: str) -> ValueError:
        data_line_numbers = (
            line
            for line, content in enumerate(source.iter_lines(), 1)
            if content.partition("#")[0].strip()
        )
        return source.build_error(next(islice(data_line_numbers, int(row), None), 1), message)

    has_zero = bool(indices.min(initial=1) == 0)
    if has_zero and zero_based is not None and not zero_based:
        row = row_offsets.searchsorted(indices.argmin(), side="right") - 1
        raise build_row_error(
            row,
            "the row has the index 0, but the indices must be one-based, as in training "
            "(zero_based=False).",
        )
    zero_based = has_zero if zero_based is None else zero_based
    indices -= not zero_based
    width = int(indices.max(initial=0)) + 1
    X = sparse.csr_array(
        (values, indices, row_offsets.astype(np.int32 if len(values) < 2**31 else int)),
        (len(sizes), width),
    )
    X.sum_duplicates()
    if X.nnz < len(values):
        raise build_row_error(
            np.argmax(np.diff(X.indptr) != sizes), "the row has the same index twice."
        )
    if n_features and width > n_features:
        warn(f"{source.name}: dropped the features past the first {n_features:,} (n_features).")
    X.resize(len(sizes), n_features or width)

    if (unlabeled := np.isnan(labels)).all():
        return SvmlightData(X, None, zero_based)
    if unlabeled.any():
        raise build_row_error(unlabeled.argmax(), "the row has no label, but other rows do.")
    is_integral = np.all((labels == labels.round()) & (abs(labels) < 2**53))
    return SvmlightData(X, labels.astype(int) if is_integral else labels, zero_based)


def _parse_block(
    source: TextSource, start: int, stop: int
) -> tuple[FloatArray, IntArray, IntArray, FloatArray]:
    """Return each row's label (or NaN) and entry count, and the entries' indices and values."""
    text = source.text[start:stop]
    if "#" in text or "qid:" in text:
        text = re.sub(r"#.*|(?<!\S)qid:\d+(?!\S)", "", text)
    lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    nonempty_lines = np.flatnonzero(np.asarray(pc.binary_length(lines)))
    rows = pc.ascii_split_whitespace(lines.take(nonempty_lines))
    tokens, row_offsets = rows.flatten(), np.asarray(rows.offsets)
    split_tokens = pc.split_pattern(tokens, ":", max_splits=1)
    parts, part_offsets = split_tokens.flatten(), np.asarray(split_tokens.offsets)
    is_pair, is_label = np.diff(part_offsets) == 2, np.zeros(len(tokens), bool)
    is_label[row_offsets[:-1]] = ~is_pair[row_offsets[:-1]]

    def require_valid(is_valid: BoolArray, selection: Any, message: str) -> None:
        if not is_valid.all():
            token = np.arange(len(tokens))[selection][is_valid.argmin()]
            line = (
                1
                + source.text.count("\n", 0, start)
                + nonempty_lines[row_offsets.searchsorted(token, "right") - 1]
            )
            raise source.build_error(line, f"{tokens[token].as_py()!r:.60} {message}")

    def parse_part(
        selection: BoolArray, part_index: int, arrow_type: Any, pattern: str, message: str
    ) -> Any:
        cells = parts.take(part_offsets[:-1][selection] + part_index)
        with suppress(pa.ArrowInvalid):
            if np.isfinite(parsed := np.asarray(cells.cast(arrow_type))).all():
                return parsed
        require_valid(np.asarray(pc.match_substring_regex(cells, pattern)), selection, message)
        require_valid(
            np.isfinite(parsed := np.asarray(cells.cast(pa.float64()))), selection, message
        )
        return parsed

    require_valid(is_pair | is_label, slice(None), "is not an index:value pair, such as 3:0.5.")
    labels = np.full(len(nonempty_lines), np.nan)
    has_label = is_label[row_offsets[:-1]]
    labels[has_label] = parse_part(
        is_label,
        0,
        pa.float64(),
        _NUMBER_PATTERN,
        "is not a valid label. Expected one number per line.",
    )
    indices = parse_part(
        is_pair, 0, pa.uint32(), "^[0-9]+$", "has no nonnegative integer as its index."
    )
    require_valid(
        indices <= MAX_FEATURE_INDEX,
        is_pair,
        f"has an index past the limit of {MAX_FEATURE_INDEX:,}.",
    )
    values = parse_part(
        is_pair, 1, pa.float64(), _NUMBER_PATTERN, "has no finite number as its value."
    )
    return labels, np.diff(row_offsets) - has_label, indices.astype(np.int32), values
