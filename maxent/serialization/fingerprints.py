"""Fingerprints that detect edits to the functions that a model file refers to by name.

A fingerprint maps each component of a callable to its digests, by kind. The components are its
code, under the path "", and the constants and helper functions that the code refers to, under
their names. Mutable objects are excluded, because caches and buffers change between calls. The
exception is a list or set with an uppercase name that is only tested for membership or iterated.
"""

import dis
import inspect
import operator
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from numbers import Number
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from maxent.features.keys import format_key
from maxent.serialization.code_digests import (
    BYTECODE_KIND,
    SOURCE_KIND,
    compute_code_digests,
    compute_digest,
    walk_code,
)

type Fingerprint = dict[str, dict[str, str]]

_VALUE_KIND = "value"
# The opcodes that follow the load of a container in an `in` test, a loop and a comprehension.
_READ_OPERATIONS = frozenset({"CONTAINS_OP", "GET_ITER", "LOAD_FAST_AND_CLEAR"})
_GETTER_TYPES = operator.itemgetter, operator.attrgetter, operator.methodcaller


def compute_fingerprint(function: Any) -> Fingerprint:
    fingerprint: Fingerprint = {}
    # Keeping a reference to each callable prevents reuse of its id.
    visited: dict[int, object] = {}
    pending = deque([("", function)])
    while pending:
        path, value = pending.popleft()
        if (description := _describe_value(value)) is not None:
            fingerprint[path] = {_VALUE_KIND: compute_digest(description)}
        elif _is_callable(value) and (key := id(getattr(value, "__func__", value))) not in visited:
            visited[key] = value
            target, instance, arguments = _resolve_callable(value)
            if not isinstance(target, FunctionType):
                if not path:  # A library's compiled helper may be renamed between versions.
                    name = getattr(target, "__qualname__", type(target).__qualname__)
                    fingerprint[path] = {_VALUE_KIND: compute_digest(name)}
            elif not _is_library_function(target, function):
                fingerprint[path] = compute_code_digests(target.__code__)
                # A variable that is None may be initialized lazily, by another function.
                references = _find_references(target, instance)
                arguments = {key: item for key, item in references if item is not None} | arguments
            pending += ((f"{path}.{name}".lstrip("."), item) for name, item in arguments.items())
    return fingerprint


def find_changed_components(stored: Fingerprint, current: Fingerprint) -> list[str]:
    """Return the paths of the components that are in both fingerprints and differ."""
    return [
        path
        for path, digests in stored.items()
        if path in current and not _are_digests_equal(digests, current[path])
    ]


def _are_digests_equal(stored: dict[str, str], current: dict[str, str]) -> bool:
    for kind in SOURCE_KIND, BYTECODE_KIND, _VALUE_KIND:
        if kind in stored and kind in current:
            return stored[kind] == current[kind]
    # Without source, bytecode from different Python versions cannot be compared.
    return all(
        any(kind.startswith("bytecode") for kind in digests) for digests in (stored, current)
    )


def _is_callable(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod)


def _resolve_callable(function: Any) -> tuple[Any, Any, dict[str, Any]]:
    """Return the underlying function, its bound instance or None, and its partial arguments."""
    instance, positional, keywords = None, list[Any](), dict[str, Any]()
    while True:
        if isinstance(function, partial):
            positional, keywords = [*function.args, *positional], function.keywords | keywords
            function = function.func
        elif isinstance(function, MethodType):
            instance, function = function.__self__, function.__func__
        elif isinstance(function, staticmethod | classmethod):
            function = function.__func__
        elif callable(wrapped := inspect.getattr_static(function, "__wrapped__", None)):
            function = wrapped
        elif isinstance(
            call_method := inspect.getattr_static(type(function), "__call__", None), FunctionType
        ):
            instance, function = function, call_method
        else:
            arguments = {f"args[{index}]": value for index, value in enumerate(positional)}
            return function, instance, arguments | keywords


def _find_references(function: FunctionType, instance: Any) -> Iterator[tuple[str, Any]]:
    """Yield the defaults, and the variables and attributes that `function` reads but never sets."""
    code = function.__code__
    parameters = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()

    instructions = [item for nested in walk_code(code) for item in dis.get_instructions(nested)]

    def find_names(opcode_suffix: str) -> list[str]:
        loaded = {item.argval for item in instructions if item.opname == f"LOAD_{opcode_suffix}"}
        stored = {item.argval for item in instructions if item.opname == f"STORE_{opcode_suffix}"}
        return sorted(loaded - stored)

    variables = {}
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in filter(cells.__contains__, find_names("DEREF")):
        with suppress(ValueError):  # The cell is empty.
            variables[name] = cells[name].cell_contents
            yield name, variables[name]
    for name in filter(function.__globals__.__contains__, find_names("GLOBAL")):
        variables[name] = value = function.__globals__[name]
        if callable(value) or name.isupper():  # A global is a constant only by convention.
            yield name, value
    yield from _find_indirect_references(instructions, variables, function.__module__)
    for name in find_names("ATTR") if instance is not None else ():
        # A static lookup does not evaluate properties.
        value = inspect.getattr_static(instance, name, NotImplemented)
        if inspect.ismemberdescriptor(value):
            value = getattr(instance, name, NotImplemented)
        elif isinstance(value, FunctionType) and name not in getattr(instance, "__dict__", ()):
            value = MethodType(value, instance)
        yield name, value


def _find_indirect_references(
    instructions: list[dis.Instruction], variables: dict[str, Any], module_name: str
) -> Iterator[tuple[str, Any]]:
    """Yield the helpers and constants that are attributes, as in ``helpers.stem``.

    Also yield an immutable copy of each list or set with an uppercase name that is only tested for
    membership or iterated.
    """
    instructions = [item for item in instructions if item.opname != "EXTENDED_ARG"]
    mutable_paths = set()
    constants = {}
    for index, instruction in enumerate(instructions):
        path = name = instruction.argval
        if instruction.opname not in ("LOAD_GLOBAL", "LOAD_DEREF") or name not in variables:
            continue
        value = variables[name]
        while (next_instruction := instructions[index := index + 1]).opname == "LOAD_ATTR":
            if _is_library_namespace(value, module_name):
                break
            name = next_instruction.argval
            # A static lookup does not evaluate properties.
            path, value = f"{path}.{name}", inspect.getattr_static(value, name, None)
            if _is_callable(value) or name.isupper():
                yield path, value
            if type(value) is MethodDescriptorType:  # It may mutate its object, as `append` does.
                mutable_paths.add(path.removesuffix(f".{name}"))
        # A generator expression compiles to a call whose only argument is the iterable.
        is_generator_call = (next_instruction.opname, next_instruction.arg) == ("CALL", 0)
        if next_instruction.opname not in _READ_OPERATIONS and not is_generator_call:
            mutable_paths.add(path)
        if name.isupper() and type(value) in (list, set):
            constants[path] = tuple(value) if type(value) is list else frozenset(value)
    yield from (item for item in constants.items() if item[0] not in mutable_paths)


def _is_library_namespace(value: object, module_name: str) -> bool:
    """Return whether `value` is an installed module outside the package of `module_name`."""
    if not isinstance(value, ModuleType):
        return False
    filename = vars(value).get("__file__")
    is_installed = (
        filename.startswith(_get_library_directories())
        if filename
        else value.__name__ in sys.builtin_module_names
    )
    return is_installed and value.__name__.partition(".")[0] != str(module_name).partition(".")[0]


def _describe_value(value: Any) -> str | None:
    """Return the canonical text of an immutable value, or None for any other value."""
    if isinstance(value, re.Pattern):
        return ascii((value.pattern, int(value.flags)))
    if isinstance(value, _GETTER_TYPES):
        value = type(value).__name__, *value.__reduce__()[1]
    return format_key((value,)) if _is_immutable(value) else None


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, str | bytes | Number | range)


def _is_library_function(function: FunctionType, root: object) -> bool:
    """Return whether `function` is from maxent or an installed package other than `root`'s."""
    modules = function.__module__, getattr(_resolve_callable(root)[0], "__module__", None)
    package, root_package = (str(module).partition(".")[0] for module in modules)
    is_installed = function.__code__.co_filename.startswith(_get_library_directories())
    return package == "maxent" or (is_installed and package != root_package)


@cache
def _get_library_directories() -> tuple[str, ...]:
    return "<frozen ", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
