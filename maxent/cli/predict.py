"""The ``maxent predict`` command."""

from argparse import Namespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from maxent.cli.output import escape_csv_cell, require_writable, write_output
from maxent.cli.prediction_input import load_model_and_data
from maxent.io.conll import UPOS_COLUMN


def run_command(flags: Namespace) -> list[str]:
    """Write the predictions, and return an empty report."""
    require_writable(flags.output, flags.model, flags.data)
    model, data = load_model_and_data(flags)
    data_format = data.data_format
    if data.corpus:
        column = UPOS_COLUMN if data_format.format == "conllu" else data_format.width or 1
        text = data.corpus.format_with_labels(column, model.predict(data.X))
    elif data.choice_arguments:
        columns = (
            model.predict(data.X, **data.choice_arguments),
            model.predict_proba(data.X, **data.choice_arguments),
        )
        text = _format_csv(["prediction", "probability"], list(map(pa.array, columns)))
    else:
        labels, probabilities = list(map(str, model.classes_.tolist())), model.predict_proba(data.X)
        columns = (
            pa.array(list(map(escape_csv_cell, labels))).take(
                predict_class_indices(model, probabilities)
            ),
            *map(pa.array, probabilities.T),
        )
        text = _format_csv(["prediction", *(f"p({label})" for label in labels)], list(columns))
    write_output(text, flags.output)
    return []


def predict_class_indices(model: Any, probabilities: Any) -> Any:
    """Return each row's predicted class index. Calling `predict` would encode the input again."""
    if model.threshold == 0.5:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] > model.threshold).astype(int)


def _format_csv(names: list[str], columns: list[Any]) -> str:
    """Format Arrow columns as CSV at full precision. String columns must already be escaped."""
    lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), ",")
    return "\n".join([",".join(map(escape_csv_cell, names)), *lines.to_pylist(), ""])
