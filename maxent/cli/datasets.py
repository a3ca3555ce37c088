"""Conversion of training and prediction files to the arguments of a model's methods."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from maxent.cli.formats import DataFormat
from maxent.errors import format_items, warn
from maxent.io import tables
from maxent.io.cells import StringTable
from maxent.io.conll import FORM_COLUMNS, UPOS_COLUMN, ConllCorpus, parse_conll, parse_conllu
from maxent.io.dialect import Dialect
from maxent.io.header import find_name, normalize_name
from maxent.io.numbers import is_number, strip_cells
from maxent.io.source import TextSource
from maxent.io.svmlight import parse_svmlight
from maxent.io.tableaux import read_tableaux
from maxent.io.tables import CATEGORICAL, NUMERIC, TEXT

_BOOLEAN_ALIASES = {"yes": "1", "no": "0", "true": "1", "false": "0", "y": "1", "n": "0"}


class Dataset(NamedTuple):
    """The parsed contents of a data file. `y` is None if the file has no labels.

    `choice_arguments` holds a choice model's keyword arguments; ``groups`` is a list of columns.
    """

    data_format: DataFormat
    X: Any
    y: Any
    description: str
    sample_weight: Any = None
    choice_arguments: dict[str, Any] | None = None
    corpus: ConllCorpus | None = None
    categorical: Sequence[str] = ()  # The feature columns listed in --categorical.

    @property
    def set_count(self) -> int:
        assert self.choice_arguments
        return len(pd.DataFrame(dict(enumerate(self.choice_arguments["groups"]))).drop_duplicates())

    @property
    def keyword_arguments(self) -> dict[str, Any]:
        """The arguments to pass to the model in addition to `X` and `y`."""
        return {"sample_weight": self.sample_weight, **(self.choice_arguments or {})}


def read_dataset(
    source: TextSource, data_format: DataFormat, flags: Namespace, min_column_count: int = 1
) -> Dataset:
    """Read `source` in `data_format`. For training, only the format's name is set on entry."""
    if data_format.format == "table":
        dialect = Dialect.from_source(source, flags.sep)
        if flags.command == "train":
            return _read_training_table(dialect, flags)
        return _read_prediction_table(dialect, data_format, flags)
    if data_format.format == "svmlight":
        return _read_svmlight_dataset(source, data_format)
    if data_format.format == "tableaux":
        return _read_tableaux_dataset(source, data_format, flags)
    return _read_conll_dataset(source, data_format, min_column_count)


def _read_training_table(dialect: Dialect, flags: Namespace) -> Dataset:
    keys = [flags.target, flags.weight, *flags.group]
    keys += [*flags.text, *flags.categorical, *flags.ignore]
    cells = StringTable.from_dialect(
        dialect, flags.header, [key for key in keys if key and not is_number(key)]
    )
    roles = {
        role: cells.resolve_column(key, role)
        for role in ("target", "weight", "alternative")
        if (key := getattr(flags, role)) is not None
    }
    columns_by_flag = {
        flag: tables.resolve_columns(cells, getattr(flags, flag), flag)
        for flag in ("ignore", "text", "categorical")
    }
    roles.setdefault("target", list(cells.columns)[-1])
    groups = list(dict.fromkeys(tables.resolve_columns(cells, flags.group, "group")))
    assigned = [*roles.items(), *(("group", name) for name in groups)]
    for role, name in assigned:
        conflicts = [other for other, column in assigned if other != role and column == name]
        if conflicts := conflicts + [
            flag
            for flag, names in columns_by_flag.items()
            if name in names and (flag, role) != ("categorical", "target")
        ]:
            raise ValueError(
                f"Column {name!r} is both the {role} and the value of --{conflicts[0]}. "
                f"Expected one role per column. Select another column with --{role}."
            )
    if not groups:
        cells = tables.drop_unlabeled_rows(cells, roles["target"])
    reserved = [name for _, name in assigned]
    feature_columns = [
        name for name in cells.columns if name not in [*reserved, *columns_by_flag["ignore"]]
    ]
    if not feature_columns and "alternative" not in roles:
        raise ValueError(
            f"{cells.source_name} has no column to learn from, other than "
            f"{format_items(reserved)}. If the columns were not split correctly, set --sep or "
            "--format."
        )
    declared_kinds = dict.fromkeys(columns_by_flag["categorical"], CATEGORICAL) | dict.fromkeys(
        columns_by_flag["text"], TEXT
    )
    X, kinds = tables.infer_frame(cells, feature_columns, declared_kinds, flags.decimal)
    data_format = DataFormat("table", list(cells.columns), kinds, cells.has_header)
    data_format = replace(data_format, **roles)  # type: ignore[arg-type]
    data_format = replace(data_format, group=groups[0] if len(groups) == 1 else groups or None)
    categorical = [
        name for name in columns_by_flag["categorical"] if kinds.get(name) == CATEGORICAL
    ]
    return _build_table_dataset(X, cells, data_format, flags.decimal)._replace(
        categorical=categorical
    )


def _read_prediction_table(dialect: Dialect, data_format: DataFormat, flags: Namespace) -> Dataset:
    """Read a table, matching the training columns by name, or by position without a header."""
    header = False if flags.header is None and not data_format.header else flags.header
    cells = StringTable.from_dialect(dialect, header, data_format.columns)
    last_column = list(cells.columns)[-1]
    if cells.has_header and data_format.header:
        pairs = ((name, find_name(name, cells.columns)) for name in data_format.columns)
        input_names = {name: input_name for name, input_name in pairs if input_name is not None}
    else:
        non_target_columns = [name for name in data_format.columns if name != data_format.target]
        names = (
            non_target_columns
            if len(cells.columns) == len(non_target_columns)
            else data_format.columns
        )
        # A model saved from Python records no target, so one extra column may contain it.
        max_extra_columns = 1 if data_format.target is None else 0
        if not 0 <= len(cells.columns) - len(names) <= max_extra_columns:
            raise ValueError(
                f"{cells.source_name} has {len(cells.columns)} columns, but the training file had "
                f"{len(data_format.columns)}. Without a header, the columns must be the same; "
                "the target is optional."
            )
        input_names = dict(zip(names, cells.columns, strict=False))
    # For a model saved from Python, an unmatched last column is the target.
    if data_format.target is None and last_column not in input_names.values():
        target = f"{last_column} (last)" if last_column in input_names else last_column
        data_format, input_names = (
            replace(data_format, target=target),
            input_names | {target: last_column},
        )
    required = [*data_format.kinds, *data_format.group_columns, data_format.alternative]
    is_evaluation = flags.command == "evaluate"
    _require_columns(
        cells.source_name,
        [name for name in required + [data_format.target] * is_evaluation if name],
        input_names,
    )
    if not is_evaluation:  # Prediction ignores the target and weight, so do not validate them.
        input_names = {
            name: input_name
            for name, input_name in input_names.items()
            if name not in (data_format.target, data_format.weight)
        }
    cells = replace(
        cells, columns={name: cells.columns[input_name] for name, input_name in input_names.items()}
    )
    if is_evaluation and data_format.target and not data_format.group:
        cells = tables.drop_unlabeled_rows(cells, data_format.target, "To label it, use predict.")
    hint = "Correct or clear the invalid cells: the column was numeric in training."
    return _build_table_dataset(
        tables.parse_columns(cells, data_format.kinds, flags.decimal, hint),
        cells,
        data_format,
        flags.decimal,
    )


def _require_columns(
    source_name: str, required: Collection[str], available: Collection[str]
) -> None:
    if missing := [name for name in required if name not in available]:
        raise ValueError(
            f"{source_name} lacks the columns {format_items(missing)}, which the training "
            "file had. Add them."
        )


def _build_table_dataset(
    X: Any, cells: StringTable, data_format: DataFormat, decimal: str | None
) -> Dataset:
    """Combine the frame `X` with the target, weight, group and alternative columns."""
    counts = [
        f"{count} of type {kind}"
        for kind in (NUMERIC, CATEGORICAL, TEXT)
        if (count := [*data_format.kinds.values()].count(kind))
    ]
    description = (
        f"a table of {len(cells):,} rows, with the target {data_format.target!r} and "
        f"columns: {', '.join(counts) or 'none'}"
    )
    weights = (
        _parse_frequencies(cells, data_format.weight, decimal)
        if data_format.weight in cells.columns
        else None
    )
    if not data_format.group:
        y = (
            tables.parse_labels(cells.columns[data_format.target])
            if data_format.target in cells.columns
            else None
        )
        return Dataset(data_format, X, y, description, weights)
    choice_arguments = {
        "groups": [_parse_identifiers(cells, name) for name in data_format.group_columns],
        "alternatives": data_format.alternative
        and _parse_identifiers(cells, data_format.alternative),
    }
    y = (
        _parse_frequencies(cells, data_format.target, decimal, _BOOLEAN_ALIASES)
        if data_format.target in cells.columns
        else None
    )
    return Dataset(data_format, X, y, description, weights, choice_arguments)


def _parse_identifiers(cells: StringTable, name: str) -> Any:
    values = tables.parse_labels(cells.columns[name])
    for row in np.flatnonzero(values == "")[:1]:
        raise ValueError(
            f"{cells.format_location(row)}: {name!r} is empty. Expected an identifier in every row."
        )
    if values.dtype == object:
        distinct = pd.unique(values).tolist()
        if (
            0
            < 5 * len(non_numeric := [value for value in distinct if not is_number(value)])
            <= len(distinct)
        ):
            location = cells.format_location(int(np.argmax(values == non_numeric[0])))
            warn(
                f"{location}: {name!r} is mostly numeric, but contains {non_numeric[0]!r}, "
                "which is treated as a separate identifier."
            )
    return values


def _parse_frequencies(
    cells: StringTable, name: Any, decimal: str | None, aliases: dict[str, str] | None = None
) -> Any:
    if aliases:
        resolved_cells = [
            aliases.get(cell.lower(), cell) or None
            for cell in strip_cells(cells.columns[name]).to_pylist()
        ]
        cells = replace(cells, columns={name: pa.chunked_array([resolved_cells], pa.string())})
    hint = (
        "Expected a choice target of 0, 1 or a count."
        if aliases
        else "Expected a nonnegative number."
    )
    values = tables.parse_columns(cells, {name: NUMERIC}, decimal, hint)[name].to_numpy()
    for row in np.flatnonzero(~(values >= 0))[:1]:
        raise ValueError(
            f"{cells.format_location(row)}: {name!r} is {cells.get_cell(name, row)!r}. {hint}"
        )
    return values


def _read_svmlight_dataset(source: TextSource, data_format: DataFormat) -> Dataset:
    X, y, zero_based = parse_svmlight(source, data_format.width, data_format.zero_based)
    y = y.astype(str) if y is not None and y.dtype.kind == "f" else y  # Class names.
    description = (
        f"{X.shape[0]:,} svmlight rows of {X.shape[1]:,} features, indexed from {1 - zero_based}"
    )
    return Dataset(
        replace(data_format, zero_based=zero_based, width=int(X.shape[1])), X, y, description
    )


def as_dicts(X: Any) -> list[dict[str, float]]:
    """Convert CSR rows to dicts, so that only the columns that occur get weights."""
    names, values = [f"x{column}" for column in X.indices.tolist()], X.data.tolist()
    return [dict(zip(names[i:j], values[i:j], strict=True)) for i, j in pairwise(X.indptr.tolist())]


def _read_tableaux_dataset(
    source: TextSource, data_format: DataFormat, flags: Namespace
) -> Dataset:
    X, y, groups, _ = read_tableaux(source, sep=flags.sep, decimal=flags.decimal)
    if data_format.columns:
        training_names = {
            normalize_name(name): name for name in data_format.columns if name not in X
        }
        X = X.rename(
            columns=lambda name: (
                name
                if name in data_format.columns
                else training_names.get(normalize_name(name), name)
            )
        )
        _require_columns(source.name, data_format.columns, X.columns)
    description = (
        f"{groups[-1] + 1:,} tableaux, with {len(y):,} candidates and {X.shape[1]:,} constraints"
    )
    return Dataset(
        replace(data_format, columns=list(X)), X, y, description, None, {"groups": [groups]}
    )


def _read_conll_dataset(
    source: TextSource, data_format: DataFormat, min_column_count: int
) -> Dataset:
    y: Any
    if data_format.format == "conllu":
        sentences, width = parse_conllu(source), 1
        X, y = sentences.get_tokens(FORM_COLUMNS), sentences.get_labels(UPOS_COLUMN, "_")
    else:
        sentences = parse_conll(source)
        width = data_format.width or max(sentences.column_count - 1, min_column_count)
        if sentences.column_count - width not in (0, 1):
            raise ValueError(
                f"{source.name} has {sentences.column_count} columns, but the model expects "
                f"{width}, optionally followed by a label."
            )
        X, y = (
            sentences.get_tokens(slice(width)),
            sentences.get_labels(-1) if sentences.column_count > width else None,
        )
    description = f"{len(X):,} sentences, with {len(sentences.fields):,} tokens"
    return Dataset(replace(data_format, width=width), X, y, description, corpus=sentences)
