"""Matching input categories and labels to training values that differ only in formatting."""

from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import IntArray
from maxent.errors import format_items, warn
from maxent.io.categories import CategoryMatcher
from maxent.io.header import normalize_name


def match_categories(cells: Any, column: str, levels: set[str]) -> Any:
    """Map `cells` to the training `levels`, ignoring case and number or date formatting."""
    matches = CategoryMatcher(column, levels).match_levels(cells.dropna().unique().tolist())
    return cells.map(lambda cell: matches.get(cell, cell)) if matches else cells


def match_alternatives(values: Any, column: str, classes: Any) -> Any:
    """Map the alternatives in `values` to the model's `classes`.

    One non-numeric cell makes a column parse as strings, so 1 and "1" must match each other.
    """
    if values.dtype.kind in "if" and classes.dtype.kind in "if":
        return values
    class_by_name = {str(label): label for label in classes.tolist()}
    codes, distinct = pd.factorize(values)
    matched_names = match_categories(
        pd.Series(list(map(str, distinct.tolist()))), column, set(class_by_name)
    )
    return np.array([class_by_name.get(name, name) for name in matched_names], object)[codes]


def find_class_indices(labels: list[Any], classes: list[Any]) -> IntArray:
    """Return each label's index in `classes`, matching by string form or by numeric value.

    An unseen label gets the index -1 and causes a warning.
    """
    index_by_name = {str(label): index for index, label in enumerate(classes)}
    index_by_number = {
        label: index for index, label in enumerate(classes) if not isinstance(label, str)
    }
    indices = np.array([index_by_name.get(str(label), -1) for label in labels])
    for label_index in np.flatnonzero(indices < 0):
        with suppress(ValueError):
            number = float(labels[label_index])
            indices[label_index] = index_by_number.get(number, index_by_name.get(str(number), -1))
    if unseen := [label for label, index in zip(labels, indices, strict=True) if index < 0]:
        normalized_names = {normalize_name(name): name for name in index_by_name}
        close_matches = get_close_matches(
            normalize_name(str(unseen[0]))[:200], normalized_names, 1, 0.8
        )
        warn(
            f"The model has never seen the labels {format_items(unseen)}; its classes are "
            f"{format_items(classes)}."
            + "".join(
                f" Is {unseen[0]!r} another spelling of {normalized_names[name]!r}?"
                for name in close_matches
            )
            + " They count as errors and are excluded from the log-likelihood."
        )
    return indices
