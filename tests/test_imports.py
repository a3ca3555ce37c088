"""The package imports its own modules at module level, where the dependencies are visible."""

import ast
from pathlib import Path

import maxent


def is_package_import(node):
    if isinstance(node, ast.ImportFrom):
        return node.level > 0 or node.module.partition(".")[0] == "maxent"
    is_import = isinstance(node, ast.Import)
    return is_import and any(alias.name.partition(".")[0] == "maxent" for alias in node.names)


def test_no_function_imports_a_module_of_the_package():
    root = Path(maxent.__file__).parent
    locations = {
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if is_package_import(node)
    }
    assert sorted(locations) == []


def test_every_exported_name_resolves():
    assert {"Estimates", "LogLinearModel", "Report", "State", "Summary"} <= set(maxent.__all__)
    for name in maxent.__all__:
        assert getattr(maxent, name).__name__.rpartition(".")[2] == name
