"""Plots of models. They require Matplotlib, which the ``plot`` extra installs.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from maxent.encoding.validation import as_reals
from maxent.features.frames import as_frame
from maxent.statistics.summary import format_weight_name

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.colors import CenteredNorm
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("maxent.plot needs Matplotlib: pip install matplotlib") from error

__all__ = ["decision_boundary", "expectations", "history", "path", "transitions", "weights"]


def _get_or_create_axes(ax: Any, height: float = 4.0, width: float = 6.0) -> Any:
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def _format_labels(names: Iterable[Any]) -> list[str]:
    """Format `names` as truncated labels, with dollar signs escaped to disable mathtext."""
    labels = map(format_weight_name, names)
    return [
        (label if len(label) <= 48 else label[:47] + "…").replace("$", r"\$") for label in labels
    ]


def decision_boundary(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Shade the plane of the two columns of `X` by predicted class, and plot any labeled points.

    A model that was fitted with an offset is drawn at ``offset=0``.
    """
    check_is_fitted(model)
    frame = as_frame(X)
    points = as_reals(X if frame is None else frame, "X")
    if points.shape[1:] != (2,):
        raise ValueError(f"X has shape {points.shape}. decision_boundary requires two columns.")
    classes, ax = model.classes_.tolist(), _get_or_create_axes(ax)
    codes = {label: code for code, label in enumerate(classes)}
    colors = colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    margin = np.ptp(points, axis=0).min() / 20 or 1
    ticks = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, 200)
    grid = np.stack(np.meshgrid(*ticks.T))
    rows = grid.reshape(2, -1).T
    requires_offset = getattr(getattr(model, "model_", model), "_requires_offset", False)
    predicted = model.predict(
        rows if frame is None else pd.DataFrame(rows, columns=frame.columns),
        **({"offset": 0} if requires_offset else {}),
    )
    regions = np.reshape([codes[label] for label in predicted], grid.shape[1:])
    levels = np.arange(len(classes) + 1) - 0.5
    ax.contourf(*grid, regions, levels, colors=colors, alpha=0.2, zorder=-1)
    if y is not None:
        class_indices = np.array([codes.get(label, -1) for label in y])
        handles = [
            ax.scatter(*points[class_indices == code].T, color=color, s=8)
            for code, color in enumerate(colors)
        ]
        ax.legend(handles, _format_labels(classes))
    names = _format_labels(["x0", "x1"] if frame is None else frame.columns)
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def history(model: Any, *, ax: Any = None, label: str | None = None) -> Any:
    """Plot the objective J at each iteration of the model's fit."""
    check_is_fitted(model)
    if not hasattr(model := getattr(model, "model_", model), "report_"):
        raise ValueError(
            "model has no optimization history, because its weights were not fitted. Call fit "
            "first."
        )
    ax = _get_or_create_axes(ax)
    ax.plot(model.report_.history, ".-", label=label or model.report_.solver)
    ax.set(xlabel="iteration", ylabel="objective J")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def expectations(model: Any, X: Any, y: Any, *, ax: Any = None, **arguments: Any) -> Any:
    """Plot each feature's expected mean against its observed mean. `arguments` are as in `fit`."""
    model = getattr(model, "model_", model)
    observed = np.asarray(model.empirical_expectation(X, y, **arguments))
    expected = np.asarray(model.model_expectation(X, y, **arguments))
    ax = _get_or_create_axes(ax, width=4.5)
    ax.scatter(observed, expected, s=12, alpha=0.7, rasterized=len(observed) > 5_000)
    ax.axline((observed.mean(),) * 2, slope=1, color="grey", linewidth=0.8, zorder=0)
    ax.set(xlabel="observed mean", ylabel="model's mean")
    return ax


def weights(model: Any, n: int = 20, *, ax: Any = None) -> Any:
    """Plot the `n` largest-magnitude weights of a model, or of a summary with 95% intervals."""
    is_summary = hasattr(model, "estimate")
    if not is_summary:
        check_is_fitted(model)
    strongest = (model.estimate if is_summary else model.weights_).strongest(n)
    names = sorted(strongest, key=strongest.__getitem__)
    values, ax = [strongest[name] for name in names], _get_or_create_axes(ax, 1 + 0.22 * len(names))
    errors = [model.upper[name] - strongest[name] for name in names] if is_summary else None
    colors = ["tab:red" if value < 0 else "tab:blue" for value in values]
    ax.barh(range(len(names)), values, xerr=errors, color=colors, alpha=0.75)
    ax.set_yticks(range(len(names)), _format_labels(names))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlabel="weight", ymargin=0.02)
    return ax


def path(search: Any, n: int = 8, *, ax: Any = None) -> Any:
    """Plot the regularization path of a `CrossValidated`, and label the `n` largest weights."""
    if not hasattr(search, "path_"):
        raise ValueError(
            f"search is of type {type(search).__name__} and has no path_. Expected a "
            "CrossValidated that has been fitted."
        )
    order = np.argsort(search.values_)
    values, n_penalized = search.values_[order], search.model_._space.n_penalized
    table = np.array([np.asarray(search.path_[i])[:n_penalized] for i in order])
    ranked, ax = np.argsort(-abs(table).max(axis=0)), _get_or_create_axes(ax, width=7.5)
    ax.plot(values, table[:, ranked[n:300]], color="lightgrey", linewidth=0.6)
    lines = ax.plot(values, table[:, ranked[:n]])
    lines.append(ax.axvline(search.best_value_, color="black", linestyle="--", linewidth=0.8))
    names = _format_labels(search.weights_.names[j] for j in ranked[:n])
    ax.legend(
        lines, [*names, "best held out"], loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
    )
    ax.set(xlabel=search.over_, ylabel="weight", xscale="log" if values[0] else "symlog")
    return ax


def transitions(model: Any, *, ax: Any = None) -> Any:
    """Plot the transition weights of a `CRF` as a heat map. Forbidden transitions are gray."""
    if not hasattr(model := getattr(model, "model_", model), "transitions_"):
        raise ValueError(
            f"model is of type {type(model).__name__} and has no transitions_. Expected a CRF that "
            "has been fitted."
        )
    table = np.ma.masked_where(model._space.transition_mask[:-1, :-1] != 0, model.transitions_)
    labels, size = _format_labels(model.classes_.tolist()), 2.5 + 0.18 * len(table)
    ax = _get_or_create_axes(ax, size, size + 0.8)
    image = ax.imshow(
        table, cmap=colormaps["RdBu"].with_extremes(bad="darkgrey"), norm=CenteredNorm()
    )
    ax.figure.colorbar(image, ax=ax, label="weight", shrink=0.8)
    ax.set_xticks(range(len(labels)), labels, rotation=90)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="label", ylabel="previous label")
    return ax
