"""Versioned pickles of estimators, which contain no internal module paths.

Every object of the package in an estimator's state is pickled as a call of ``maxent._unpickle``
with a version, a stored name and arguments. The stored names, the order of their arguments and the
names of an estimator's attributes define the format. To change any of them, increment
`PICKLE_VERSION` and convert older pickles in `_unpickle`.
"""

import copy
import copyreg
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from pickle import UnpicklingError
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import maxent
from maxent.encoding.chain_space import ChainSpace
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.constraints import AllowedTransitions
from maxent.encoding.feature_space import FeatureSpace
from maxent.features.functions import PerLabel, PerTransition, Symbols, Words
from maxent.features.templates import Template
from maxent.features.word_features import WordFeatures
from maxent.named import NamedVector, Names
from maxent.prediction.table_scorer import TableScorer
from maxent.serialization import archive
from maxent.serialization.feature_spaces import SpaceKind, export_space, import_space
from maxent.serialization.registry import find_stored_name, get_estimator_class
from maxent.serialization.values import FunctionPlaceholder
from maxent.solvers.sgd import SGD

PICKLE_VERSION = 1
_SPACE_KINDS: dict[type, SpaceKind] = {
    FeatureSpace: "table",
    ChoiceSpace: "choice",
    ChainSpace: "chain",
}

type _Reduction = tuple[Callable[..., object], tuple[object, ...]]


def _unpickle(version: int, stored_name: str, *arguments: object) -> object:
    """Construct an object by `stored_name`. Pickles refer to this as ``maxent._unpickle``."""
    if version > PICKLE_VERSION:
        raise UnpicklingError(
            f"The pickle has state version {version}, but maxent {maxent.__version__} reads "
            f"versions up to {PICKLE_VERSION}. Upgrade maxent."
        )
    return _CONSTRUCTORS[stored_name](*arguments)


_unpickle.__module__ = "maxent"


@dataclass(eq=False)
class _Proxy:
    """An object that unpickles as the result of a constructor in `_CONSTRUCTORS`."""

    stored_name: str
    arguments: tuple[object, ...]

    def __reduce__(self) -> _Reduction:
        return _unpickle, (PICKLE_VERSION, self.stored_name, *self.arguments)


class VersionedPickleMixin:
    """A mixin that pickles ``__getstate__()`` in the versioned format. Copies skip conversion."""

    __getstate__: Callable[[], Any]
    __setstate__: Callable[[Any], None]
    # Whether the object will be unpickled only by Dask workers, which run the same release.
    _is_worker_copy = False

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__setstate__(self.__getstate__())
        return duplicate

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate

    def __reduce__(self) -> tuple[object, ...]:
        state, name_or_class = self.__getstate__(), find_stored_name(type(self)) or type(self)
        if isinstance(state, dict) and not self._is_worker_copy:
            state = _replace_fitted_objects(state)
        return _unpickle, (PICKLE_VERSION, "estimator", name_or_class), state


def _replace_fitted_objects(state: dict[str, Any]) -> dict[str, object]:
    """Return `state` with proxies for the feature space and the objects that refer to it."""
    state, names = dict(state), None
    if (space := state.get("_space")) is not None:
        names, space_proxy = space.names, _export_space(space)
        state["_space"] = space_proxy
    elif (space := getattr(state.get("model_"), "_space", None)) is not None:
        names, space_proxy = space.names, _Proxy("space_of", (state["model_"],))

    def replace_vector(value: object) -> object:
        if type(value) is not NamedVector:
            return value
        if value.names is names:
            return _Proxy("weights", (space_proxy, value._vector))
        return _Proxy("NamedVector", (list(value.names), value._vector))

    for name, value in state.items():
        is_container = type(value) in (list, tuple) and NamedVector in map(type, value)
        state[name] = (
            type(value)(map(replace_vector, value)) if is_container else replace_vector(value)
        )
    if state.get("_pruned_state"):
        state["_pruned_state"] = _Proxy("pruned_state", (state["_space"], state["weights_"]))
    if state.get("_scorer"):
        state["_scorer"] = _Proxy("scorer", (state["_space"], state["weights_"]))
    return state


def _export_space(space: FeatureSpace) -> _Proxy:
    """Return a proxy for `space` in the model file format, with pickled labels and constraints."""
    arrays: list[NDArray[Any]] = []

    def store_array(array: NDArray[Any] | np.generic) -> object:
        if isinstance(array, np.generic):
            return array.item()
        arrays.append(array)
        return {"array": len(arrays) - 1}

    # JSON converts NumPy's strings and floats to the exact types that `import_space` requires.
    document = {"format": archive.FORMAT_VERSION} | export_space(space, keep_unused_keys=True)
    document_json = json.dumps(
        document, default=store_array, ensure_ascii=False, separators=(",", ":")
    )
    constraints = space.constraints if isinstance(space, ChainSpace) else None
    return _Proxy(
        "space", (_SPACE_KINDS[type(space)], document_json, arrays, space.classes, constraints)
    )


def _import_space(
    kind: SpaceKind,
    document_json: str,
    arrays: list[NDArray[Any]],
    classes: NDArray[Any],
    constraints: object,
) -> FeatureSpace:
    document = json.loads(
        document_json, object_hook=lambda node: arrays[node["array"]] if "array" in node else node
    )
    space = import_space(document, kind, classes)
    return replace(space, constraints=constraints) if isinstance(space, ChainSpace) else space


def _create_estimator(name_or_class: str | type) -> object:
    """Return an uninitialized estimator, given a built-in stored name or a user-defined class."""
    return object.__new__(
        get_estimator_class(name_or_class) if isinstance(name_or_class, str) else name_or_class
    )


def _reduce_value(stored_name: str, value: object) -> _Reduction:
    if type(value).__reduce__ is object.__reduce__ and is_dataclass(value):
        arguments = tuple(getattr(value, field.name) for field in fields(value))
    else:
        arguments = tuple(value.__reduce__()[1])
    return _Proxy(stored_name, arguments).__reduce__()


def register_value_class(stored_name: str, value_class: type) -> None:
    """Register a dataclass, or a class with ``__reduce__``, to be pickled as `stored_name`."""
    copyreg.pickle(value_class, partial(_reduce_value, stored_name))


# Instances can be nested at any depth in parameters, so the classes are registered with `copyreg`.
_VALUE_CLASSES: dict[str, type] = {
    "AllowedTransitions": AllowedTransitions,
    "FunctionPlaceholder": FunctionPlaceholder,
    "PerLabel": PerLabel,
    "PerTransition": PerTransition,
    "SGD": SGD,
    "Symbols": Symbols,
    "Template": Template,
    "WordFeatures": WordFeatures,
    "Words": Words,
}
for _stored_name, _value_class in _VALUE_CLASSES.items():
    register_value_class(_stored_name, _value_class)

_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    **_VALUE_CLASSES,
    "NamedVector": lambda names, vector: NamedVector(Names((), None, names), vector),
    "Report": lambda *arguments: maxent.Report(*arguments),
    "estimator": _create_estimator,
    "pruned_state": lambda space, weights: space.prune_zero_weights(np.asarray(weights)),
    "scorer": TableScorer,
    "space": _import_space,
    "space_of": lambda estimator: estimator._space,
    "weights": lambda space, vector: NamedVector(space.names, vector),
}
