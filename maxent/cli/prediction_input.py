"""Loading of a saved model, and of an input file in the format of its training file."""

import re
from argparse import Namespace
from dataclasses import replace
from typing import Any

import maxent
from maxent.cli.category_matching import match_alternatives, match_categories
from maxent.cli.datasets import Dataset, as_dicts, read_dataset
from maxent.cli.formats import DataFormat, detect_format
from maxent.features.blocks import DefaultColumnNames
from maxent.features.functions import FeatureFunctions
from maxent.features.schema import group_features_by_column
from maxent.features.word_features import WordFeatures
from maxent.io.dialect import NO_SEPARATOR, Dialect
from maxent.io.header import normalize_name
from maxent.io.source import TextSource, read_source
from maxent.io.tables import BOOLEAN, CATEGORICAL, NUMERIC, TEXT

_SEQUENCE_FORMATS = {"conll", "conllu"}


def load_model_and_data(flags: Namespace) -> tuple[Any, Dataset]:
    model = maxent.load(flags.model)
    if model._requires_offset:
        raise ValueError(
            f"The model in {flags.model} was fitted with an offset, which the command line cannot "
            "pass. Use it in Python, through maxent.load."
        )
    source = read_source(flags.data, flags.encoding)
    if hasattr(model, "data_format_"):
        data_format = DataFormat.from_dict(model.data_format_, flags.model)
    else:
        data_format = _infer_data_format(model, flags.format or detect_format(source), flags.model)
    if schema := model._space.schema:  # Ignored identifier columns are optional in the input.
        kinds = {
            column: kind
            for column, kind in data_format.kinds.items()
            if column not in schema.ignored
        }
        data_format = replace(data_format, kinds=kinds)
    format_name = flags.format or data_format.format
    # A model that uses only the word column accepts both sequence formats.
    if data_format.format in _SEQUENCE_FORMATS and not flags.format:
        format_name = "conllu" if detect_format(source) == "conllu" else "conll"
    interchangeable = {
        format_name,
        data_format.format,
    } == _SEQUENCE_FORMATS and data_format.width in (1, None)
    if format_name not in model._file_formats or not (
        format_name == data_format.format or interchangeable
    ):
        raise ValueError(
            f"The input format is {format_name}, but {flags.model} expects the format "
            f"{data_format.format}."
        )
    if (
        format_name == "table"
        and not flags.sep
        and _is_single_column(source, data_format, flags, model)
    ):
        flags.sep = NO_SEPARATOR
    data = read_dataset(
        source, replace(data_format, format=format_name), flags, _count_required_columns(model)
    )
    if format_name == "table":
        features = group_features_by_column(
            getattr(schema, "features", None) or (), data_format.kinds
        )
        for column in (column for column, kind in data_format.kinds.items() if kind == CATEGORICAL):
            levels = {feature[len(column) + 1 :] for feature in features.get(column, ())} - {
                "missing"
            }
            data.X[column] = match_categories(data.X[column], column, levels)
        if schema and schema.ignored:  # Unnamed columns are matched by position.
            data = data._replace(X=data.X.reindex(columns=list(schema.columns)))
    if data.choice_arguments and data_format.alternative:
        data.choice_arguments["alternatives"] = match_alternatives(
            data.choice_arguments["alternatives"], data_format.alternative, model.classes_
        )
    if format_name == "svmlight" and not model._space.schema:
        data = data._replace(X=as_dicts(data.X))
    return model, data


def _count_required_columns(model: Any) -> int:
    """Return the number of columns that the model's templates read, which exclude the label."""
    features = getattr(model, "features", None)
    templates = FeatureFunctions.from_features(features).templates if features else ()
    return max([1, *(template.n_columns for template in templates)])


def _infer_data_format(model: Any, format_name: str, path: str) -> DataFormat:
    """Infer the data format of a model that was saved from Python, and so stores none."""
    class_name, schema = type(model).__name__, model._space.schema
    if "conll" in model._file_formats and model.features is not None:
        width = model.features.n_columns if isinstance(model.features, WordFeatures) else None
        return DataFormat(format_name if format_name in _SEQUENCE_FORMATS else "conll", width=width)
    if "svmlight" in model._file_formats and schema:
        if format_name == "svmlight" and isinstance(schema.columns, DefaultColumnNames):
            return DataFormat(format_name, width=len(schema.columns))
        kinds = {
            column: TEXT
            if column in schema.text
            else CATEGORICAL
            if column in schema.first_levels
            else NUMERIC
            for column in schema.columns
        }
        # The fit treats Boolean columns as numeric, so any column with a mean in [0, 1] may be one.
        kinds |= {column: BOOLEAN for column, mean in schema.means.items() if 0 <= mean <= 1}
        return DataFormat(
            "table", list(kinds), kinds, not isinstance(schema.columns, DefaultColumnNames)
        )
    raise ValueError(
        f"{path} contains a {class_name} that was fitted in Python, and its input format "
        "cannot be inferred. Use it in Python, through maxent.load."
    )


def _is_single_column(
    source: TextSource, data_format: DataFormat, flags: Namespace, model: Any
) -> bool:
    """Return whether the file has only the model's one feature column, so commas are data."""
    if flags.command != "predict" or len(data_format.kinds) != 1 or data_format.group:
        return False
    (column,), rows = (
        data_format.kinds,
        Dialect.from_source(source, NO_SEPARATOR).read_sample_rows(),
    )
    if any(normalize_name(row.cells[0]) == normalize_name(column) for row in rows[:3]):
        return True
    # A cell that equals a column name or a class label indicates a second column.
    known_names = {
        *map(normalize_name, data_format.columns),
        *(normalize_name(str(label)) for label in model.classes_.tolist()),
    }
    cells = (cell.strip(' "') for row in rows for cell in re.split("[,;\t|]", row.cells[0]))
    return (
        len(data_format.columns) <= 2
        and known_names.isdisjoint(map(normalize_name, cells))
        and "\t" not in source.text
    )
