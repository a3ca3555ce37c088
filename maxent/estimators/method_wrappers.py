"""Wrappers for public methods, which validate argument combinations and dispatch to Dask."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from numbers import Real
from typing import Any, TypeVar

from maxent.distributed.protocols import EAGER_METHODS, LAZY_METHODS
from maxent.encoding.alignment import require_aligned
from maxent.runtime.partitions import is_dask_collection
lazy from maxent.distributed import estimator_calls  # It imports Dask.

Model = TypeVar("Model", bound=type)

_OPTIONAL_OFFSET_METHODS = "fit", "empirical_expectation"
_SINGLE_INPUT_METHODS = "explain", "feature_values"

# The model whose current call has offset=0, so that the methods it calls need no offset.
_zero_offset_model: ContextVar[Any] = ContextVar("zero_offset_model", default=None)


def enable_dask[Model: type](cls: Model) -> Model:
    """Make `LAZY_METHODS` and `EAGER_METHODS` accept Dask collections, and others reject them."""
    wrap_methods(cls, supports_dask=True)
    return cls


def wrap_methods(cls: type, supports_dask: bool = False) -> None:
    """Wrap each public method of `cls` that takes data, including inherited ones, exactly once."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        is_wrapped = hasattr(method, "unchecked")
        if name.startswith("_") or (is_wrapped and not supports_dask):
            continue
        method = getattr(method, "unchecked", method)
        parameter_names = list(inspect.signature(method).parameters)[1:]
        if parameter_names[:1] in (["X"], ["support"]) or name in _SINGLE_INPUT_METHODS:
            setattr(
                cls,
                name,
                _wrap_method(
                    name, method, parameter_names, supports_dask and parameter_names[0] == "X"
                ),
            )


def _wrap_method(
    name: str, method: Callable[..., Any], parameter_names: list[str], supports_dask: bool
) -> Callable[..., Any]:
    uses_offset = "offset" in parameter_names and name not in _OPTIONAL_OFFSET_METHODS

    @wraps(method)
    def call_method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        has_only_inputs = len(arguments) == 1 and not keywords
        if has_only_inputs and not self._requires_offset and not is_dask_collection(arguments[0]):
            return method(self, arguments[0])
        named_arguments = dict(zip(parameter_names, arguments, strict=False), **keywords)
        if len(named_arguments) < len(arguments) + len(keywords):
            return method(self, *arguments, **keywords)  # Python raises the usual TypeError.
        require_aligned(named_arguments)
        offset = named_arguments.get("offset")
        if uses_offset and offset is None:
            _require_no_fitted_offset(self, name)
        if is_zero_offset := isinstance(offset, Real) and offset == 0:
            named_arguments["offset"] = None
        if supports_dask and is_dask_collection(named_arguments.get("X")):
            return _call_on_dask(self, name, method, named_arguments)
        if is_zero_offset:
            with _zero_offset_model.set(self):
                return method(self, **named_arguments)
        result = method(self, *arguments, **keywords)
        if name == "partial_fit" and offset is not None:
            self._requires_offset = True
        return result

    vars(call_method)["unchecked"] = method
    return call_method


def _require_no_fitted_offset(model: Any, name: str) -> None:
    if model._requires_offset and _zero_offset_model.get() is not model:
        raise ValueError(
            f"offset is None, but this {type(model).__name__} was fitted with an offset, so {name} "
            "requires one. Pass the offset of these inputs, or offset=0 for a zero offset."
        )


def _call_on_dask(
    model: Any, name: str, method: Callable[..., Any], named_arguments: dict[str, Any]
) -> Any:
    if name not in LAZY_METHODS + EAGER_METHODS:
        reject_dask_input(named_arguments["X"], name)
    # Binding raises TypeError for unknown or missing arguments.
    inspect.signature(method).bind(model, **named_arguments)
    return estimator_calls.call_distributed(model, method, named_arguments)


def reject_dask_input(X: Any, caller_name: str) -> None:
    """Raise ValueError if `X` is a Dask collection, to avoid loading all of it on the client."""
    if is_dask_collection(X):
        raise ValueError(
            f"X is a Dask collection, but {caller_name} does not take Dask input. Pass a subset "
            "that fits in memory, such as X.partitions[0].compute()."
        )
