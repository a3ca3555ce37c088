"""Conversion of labels and parameters to and from document nodes. Code is never stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from maxent.features.functions import PerLabel, PerTransition, Symbols, Words, get_feature_name
from maxent.features.matrices import as_numeric_matrix
from maxent.features.templates import Template
from maxent.features.word_features import WordFeatures
from maxent.named import series_to_dict
from maxent.serialization.archive import check_type, require_valid
from maxent.serialization.fingerprints import Fingerprint, compute_fingerprint


@dataclass(frozen=True)
class FunctionPlaceholder:
    """A placeholder for a function whose name, but not its code, is stored in a model file."""

    name: str
    fingerprint: Fingerprint = field(default_factory=dict, repr=False, compare=False)

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *arguments: object) -> None:
        raise ValueError(
            f"Cannot call the function {self.name!r}: it was not passed to maxent.load. "
            "Pass it as features= or candidates=."
        )


def serialize_value(value: Any) -> Any:
    """Convert `value` to JSON values and arrays. Each JSON object has one key, its type tag."""
    value = value.item() if isinstance(value, np.generic) else series_to_dict(value)
    match value:
        case None | bool() | int() | str() if not isinstance(value, Enum):
            return value
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case list() | range():
            return list(map(serialize_value, value))
        case tuple() | set() | frozenset():
            tag = "tuple" if isinstance(value, tuple) else "set"
            return {
                tag: list(
                    map(serialize_value, value if tag == "tuple" else sorted(value, key=repr))
                )
            }
        case Mapping():
            return {
                "mapping": [
                    [serialize_value(key), serialize_value(item)] for key, item in value.items()
                ]
            }
        case np.ndarray() | pd.Series() | pd.Index():
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else serialize_value(array.tolist())
        case pd.DataFrame():
            return {
                "frame": [
                    [serialize_value(name), _serialize_column(column)]
                    for name, column in value.items()
                ]
            }
        case PerLabel() | PerTransition():
            return {
                "per_label" if isinstance(value, PerLabel) else "per_transition": serialize_value(
                    value.function
                )
            }
    if sparse.issparse(value):
        return {"sparse": [value.data, value.indices, value.indptr, list(value.shape)]}
    if type(value) is Words:
        return {"words": int(value.ngrams)}
    if type(value) is Symbols:
        return {"symbols": []}
    if type(value) is Template:
        return {"template": value.text}
    if type(value) is WordFeatures:
        return {"word_features": value.n_columns}
    if callable(value):
        fingerprint = (
            value.fingerprint
            if isinstance(value, FunctionPlaceholder)
            else compute_fingerprint(value)
        )
        return {"function": [get_feature_name(value), serialize_value(fingerprint)]}
    raise ValueError(
        f"The value {value!r:.60} of type {type(value).__name__} cannot be saved. Labels, support "
        "points and parameters must be strings, numbers, bools, or tuples of those."
    )


def _serialize_column(column: Any) -> Any:
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return serialize_value(
        column.to_numpy()
        if is_numeric
        else column.astype(object).where(column.notna(), None).tolist()
    )


def deserialize_value(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(deserialize_value, node))
    if not isinstance(node, dict):
        return node
    ((tag, payload),) = node.items()
    payload = deserialize_value(payload)
    if tag == "sparse":
        return as_numeric_matrix(sparse.csr_array(tuple(payload[:3]), tuple(payload[3])))
    if tag in ("per_label", "per_transition"):
        require_valid(
            callable(payload),
            f"a {tag} feature has type {type(payload).__name__}; expected a function",
        )
        return (PerLabel if tag == "per_label" else PerTransition)(payload)
    if tag == "function" and isinstance(payload, list):  # Format 1 stores only the name.
        name, fingerprint = payload
        for path, digests in check_type(fingerprint, dict).items():
            strings = path, *check_type(digests, dict), *digests.values()
            require_valid(
                all(type(string) is str for string in strings),
                f"the fingerprint of {name!r} has a path, kind or digest that is not a string",
            )
        return FunctionPlaceholder(check_type(name, str), fingerprint)
    constructor, payload_type = _CONSTRUCTORS[tag]
    return constructor(check_type(payload, payload_type))


_CONSTRUCTORS: dict[str, tuple[Any, type]] = {
    "float": (float, str),
    "tuple": (tuple, list),
    "set": (set, list),
    "mapping": (dict, list),
    "frame": (lambda columns: pd.DataFrame(dict(columns)), list),
    "words": (Words, int),
    "symbols": (lambda _: Symbols(), list),
    "template": (Template, str),
    "word_features": (WordFeatures, int),
    "function": (FunctionPlaceholder, str),
}


def is_label(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_label, value))
    return isinstance(value, str | int | float | np.number | np.bool_) and not isinstance(
        value, Enum
    )
