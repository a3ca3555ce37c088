"""Eager evaluation of feature functions on each input, before a generator yields the next.

A generator may mutate anything that its inputs refer to, and no copy can cover all of that. So an
input that is not flat is replaced by the results of its calls, which are looked up later.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

from maxent.features.functions import FeatureFunctions, Function
from maxent.features.snapshots import SCALAR_TYPES, are_scalar_types, snapshot_value


@dataclass(frozen=True, slots=True)
class _Failure:
    """An exception deferred until lookup, since inputs of weight zero are never looked up."""

    error: Exception


@dataclass(frozen=True, slots=True)
class _Results:
    """The results for one input, keyed by function id and, for joint functions, label."""

    values: dict[tuple[Any, ...], Any]


class EagerCalls:
    """Converts each input of one stream into a copy, or into the results of its calls.

    Joint functions are called with the labels that `candidates` returns, or else with `labels`.
    """

    def __init__(
        self,
        functions: FeatureFunctions,
        candidates: Callable[[Any], list[Any]] | None,
        labels: Sequence[Any],
    ) -> None:
        self._functions, self._candidates, self._labels = functions, candidates, labels
        self._has_results = False

    def get_functions(self) -> tuple[FeatureFunctions, Callable[[Any], list[Any]] | None]:
        """Return the feature functions and the candidates function for the converted inputs."""
        functions, candidates = self._functions, self._candidates
        if not self._has_results:
            return functions, candidates
        per_label, joint = (
            tuple((name, _create_lookup(function)) for name, function in group)
            for group in (functions.per_label, functions.joint)
        )
        lookups = replace(functions, per_label=per_label, joint=joint)
        return lookups, _create_lookup(candidates) if candidates else None

    def __call__(self, x: Any) -> Any:
        if type(x) in SCALAR_TYPES:
            return x
        if type(x) in (dict, list, tuple) and are_scalar_types(
            map(type, x.values() if type(x) is dict else x)
        ):
            return type(x)(x)  # This takes less memory than a result for each label.
        values: dict[tuple[Any, ...], Any] = {}
        labels, self._has_results = self._labels, True
        if self._candidates:
            try:
                values[id(self._candidates),] = labels = self._candidates(x)
                dict.fromkeys(labels)  # `read_candidates` reports a label that is unhashable.
            except Exception as error:
                values.setdefault((id(self._candidates),), _Failure(error))
                return _Results(values)
        for _, function in self._functions.per_label:
            values[id(function),] = _call_function(function, x)
        for _, function in self._functions.joint:
            for label in labels:
                values[id(function), label] = _call_function(function, x, label)
        return _Results(values)


def _call_function(function: Function, *arguments: Any) -> Any:
    try:
        return snapshot_value(function(*arguments))
    except Exception as error:
        return _Failure(error)


def _create_lookup(function: Function) -> Function:
    @wraps(function, assigned=(), updated=())  # Error messages inspect its signature.
    def look_up_result(x: Any, *label: Any) -> Any:
        if type(x) is not _Results:
            return function(x, *label)
        result = x.values[id(function), *label]
        if type(result) is _Failure:
            raise result.error
        return result

    return look_up_result
