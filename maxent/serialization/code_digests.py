"""Digests of a function's code that ignore comments, formatting, docstrings and annotations."""

import ast
import dis
import hashlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

SOURCE_KIND = "source"
BYTECODE_KIND = f"bytecode-{sys.implementation.cache_tag}"

_IGNORED_FIELDS = frozenset(
    {"annotation", "returns", "type_params", "type_comment", "decorator_list", "ctx", "kind"}
)
# Whether the compiler emits these opcodes depends on line breaks or on the rest of the module.
_IGNORED_OPERATIONS = frozenset({"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL", "RESUME"})


def compute_digest(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:32]


def compute_code_digests(code: CodeType) -> dict[str, str]:
    """Return the digests of the bytecode and, if the source is available, of the syntax tree.

    Only the syntax tree's digest is independent of the Python version.
    """
    digests = {BYTECODE_KIND: compute_digest(_describe_bytecode(code))}
    if node := _find_definition(code):
        body = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
        digests[SOURCE_KIND] = compute_digest(_describe_syntax([node.args, *body]))
    return digests


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects of all nested functions and classes."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _describe_bytecode(code: CodeType) -> list[object]:
    operations: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    index_by_offset, jump_targets = {}, []
    for instruction in dis.get_instructions(code):
        index_by_offset[instruction.offset] = len(operations)
        name, argument = instruction.opname, instruction.argval
        if name in _IGNORED_OPERATIONS:
            continue
        if "_FAST" in name:  # The compiler fuses two local variable accesses on the same line.
            access_types = [
                token for token in name.split("_") if token in ("LOAD", "STORE", "DELETE")
            ]
            variables = argument if isinstance(argument, tuple) else [argument]
            operations += zip(access_types, variables, strict=True)
        elif instruction.jump_target is not None:
            operations.append(name)
            jump_targets.append(instruction.jump_target)
        else:
            operations.append((name, _describe_constant(argument)))
    # Unlike its offset, the index of a jump's target does not depend on the ignored operations.
    return [*operations, *map(index_by_offset.get, jump_targets)]


def _describe_constant(constant: object) -> object:
    if isinstance(constant, CodeType):
        return None if constant.co_name == "__annotate__" else _describe_bytecode(constant)
    if isinstance(constant, frozenset):
        return sorted(map(ascii, constant))
    return constant


def _describe_syntax(node: object) -> object:
    """Return the canonical form of the syntax tree `node`.

    Unlike `ast.dump`, this omits unset fields, because new Python versions add fields.
    """
    if isinstance(node, list):
        return [_describe_syntax(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.Assign([node.target], node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = sorted(item for item in ast.iter_fields(node) if item[0] not in _IGNORED_FIELDS)
    return type(node).__name__, [(name, _describe_syntax(value)) for name, value in fields if value]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _find_definition(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """Return the AST of `code`, or None if its source is missing or was edited after import."""
    try:
        tree, module_code = _compile_source("".join(inspect.findsource(code)[0]))
    except OSError, SyntaxError, ValueError:
        return None
    first_line, bytecode = code.co_firstlineno, _describe_bytecode(code)
    recompiled = [
        candidate for candidate in walk_code(module_code) if candidate.co_firstlineno == first_line
    ]
    if not (
        matches := [
            candidate for candidate in recompiled if _describe_bytecode(candidate) == bytecode
        ]
    ):
        return None
    if code.co_name != "<lambda>":
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.FunctionDef)
                and (node.decorator_list[0] if node.decorator_list else node).lineno == first_line
            ):
                return node
        return None
    # A line may contain several lambdas. Select the innermost one that spans all instructions.
    positions = list(code.co_positions())
    exact_match = next(
        (candidate for candidate in matches if list(candidate.co_positions()) == positions), None
    )
    spans = [
        ((start_line, start_column), (end_line, end_column))
        for start_line, end_line, start_column, end_column in (
            exact_match or matches[0]
        ).co_positions()
        if end_column
    ]
    lambdas = [
        node
        for node in ast.walk(tree)  # The traversal is breadth-first, so the innermost is last.
        if isinstance(node, ast.Lambda)
        and node.lineno == first_line
        and any(_contains_span(node.body, span) for span in spans)
        and all(_contains_span(node, span) for span in spans)
    ]
    return lambdas[-1] if lambdas else None


def _contains_span(node: ast.expr, span: Any) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return bool(start <= span[0] and span[1] <= end)


@lru_cache(maxsize=8)
def _compile_source(source: str) -> tuple[ast.Module, CodeType]:
    with warnings.catch_warnings(action="ignore"):  # The import has already issued any warnings.
        tree = ast.parse(source)
        # A notebook cell may use `await` outside a function.
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return tree, compile(tree, "<source>", "exec", flags, dont_inherit=True)
