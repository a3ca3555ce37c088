"""The ``maxent inspect`` command."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import numpy as np

from maxent.cli.output import write_json, write_output
from maxent.errors import format_items
from maxent.serialization.model_file import load_without_functions
from maxent.statistics.summary import format_weight_name
from maxent.text import escape_unprintable, format_table


def run_command(flags: Namespace) -> list[str]:
    """Describe a model without loading its feature functions, and return an empty report."""
    if flags.top < 0:
        raise ValueError(f"--top is {flags.top}. Expected a positive count, or 0 for all weights.")
    model = load_without_functions(flags.model)
    weights, defaults = np.asarray(model.weights_), type(model)().get_params(deep=False)
    settings = {
        name: value
        for name, value in model.get_params(deep=False).items()
        if name in ("l1", "l2") or repr(value) != repr(defaults[name])
    }
    report = asdict(model.report_) if hasattr(model, "report_") else {}
    properties: dict[str, Any] = {
        "model": type(model).__name__,
        "classes": model.classes_.tolist(),
        "n_weights": len(weights),
        "n_nonzero": int(np.count_nonzero(weights)),
        "objective": getattr(model, "objective_", None),
        **{name: report[name] for name in ("converged", "n_iter", "solver") if report},
        "settings": settings,
        "data": getattr(model, "data_format_", {}),
    }
    strongest = model.weights_.strongest(flags.top or len(weights))
    if flags.json:
        write_json(
            properties
            | {"weights": [{"name": name, "weight": weight} for name, weight in strongest.items()]}
        )
        return []
    lines = [
        escape_unprintable(f"{name + ':':11}{_format_value(value)}")
        for name, value in properties.items()
        if value not in (None, [], {})
    ]
    rows = [[format_weight_name(name), f"{weight:.6g}"] for name, weight in strongest.items()]
    write_output("\n".join([*lines, "", format_table([["Strongest weights", ""], *rows]), ""]))
    return []


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{name}={item!r:.300}" for name, item in value.items() if name != "columns"
        )
    return format_items(value, 30) if isinstance(value, list) else str(value)
