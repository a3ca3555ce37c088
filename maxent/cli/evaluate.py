"""The ``maxent evaluate`` command."""

from argparse import Namespace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from maxent.cli.category_matching import find_class_indices
from maxent.cli.datasets import Dataset
from maxent.cli.output import write_json, write_output
from maxent.cli.predict import predict_class_indices
from maxent.cli.prediction_input import load_model_and_data
from maxent.errors import warn
from maxent.metrics import span_scores
from maxent.tags import parse_tag
from maxent.text import escape_unprintable, format_table


def run_command(flags: Namespace) -> list[str]:
    """Write the scores to standard output, and return an empty report."""
    model, data = load_model_and_data(flags)
    if data.y is None:
        raise ValueError(f"{flags.data} has no labels to score. To label it, use predict.")
    scores = (
        _score_sentences
        if data.corpus
        else _score_choices
        if data.choice_arguments
        else _score_rows
    )(model, data)
    spans = scores.pop("spans", None)
    if spans is not None:
        scores |= {"precision": spans.precision, "recall": spans.recall, "f1": spans.f1}
    if flags.json:
        write_json(scores)
    else:
        rows = [
            [name, f"{value:.4f}" if isinstance(value, float) else str(value)]
            for name, value in scores.items()
        ]
        span_report = (
            ""
            if spans is None
            else "\n" + "\n".join(map(escape_unprintable, str(spans).split("\n"))) + "\n"
        )
        write_output(f"{format_table(rows)}\n{span_report}")
    return []


def _score_choices(model: Any, data: Dataset) -> dict[str, Any]:
    # The accuracy and the log-likelihood must both cover all n choice sets.
    model._space = model._space.include_incomplete_rows()
    return {
        "n": data.set_count,
        "accuracy": model.score(data.X, data.y, **data.keyword_arguments),
        "log_likelihood": model.log_likelihood(data.X, data.y, **data.keyword_arguments),
        "n_impossible": 0,
    }


def _score_rows(model: Any, data: Dataset) -> dict[str, Any]:
    codes, labels = pd.factorize(data.y)
    codes = find_class_indices(labels.tolist(), model.classes_.tolist())[codes]
    weights = np.ones(len(codes)) if data.sample_weight is None else data.sample_weight
    if not weights.any():
        raise ValueError("Every row's weight is zero. Expected at least one positive weight.")
    log_probabilities, known_mask = model.predict_log_proba(data.X), codes >= 0
    correct_mask = predict_class_indices(model, np.exp(log_probabilities)) == codes
    return {
        "n": len(codes),
        "accuracy": float(weights @ correct_mask / weights.sum()),
        "log_likelihood": float(
            weights[known_mask] @ log_probabilities[known_mask, codes[known_mask]]
        ),
        "n_impossible": int(np.count_nonzero(~known_mask)),
    }


def _score_sentences(model: Any, data: Dataset) -> dict[str, Any]:
    predicted, classes = model.predict(data.X), model.classes_.tolist()
    distinct = [label for label in dict.fromkeys(chain.from_iterable(data.y)) if label is not None]
    class_indices = zip(distinct, find_class_indices(distinct, classes).tolist(), strict=True)
    class_by_label = {label: classes[index] for label, index in class_indices if index >= 0}
    y = [[class_by_label.get(label, label) for label in labels] for labels in data.y]
    tokens = zip(chain.from_iterable(y), chain.from_iterable(predicted), strict=True)
    if not (pairs := [(expected, actual) for expected, actual in tokens if expected is not None]):
        raise ValueError("The file has no labels to score. To label it, use predict.")
    allowed = {*classes, None}
    known_rows = [i for i, labels in enumerate(y) if allowed.issuperset(labels)]
    log_likelihood, feasible_count = _sum_finite_log_likelihoods(model, data.X, y, known_rows)
    scores = {
        "n": len(y),
        "n_tokens": len(pairs),
        "accuracy": sum(expected == actual for expected, actual in pairs) / len(pairs),
        "log_likelihood": log_likelihood,
        "n_impossible": len(y) - feasible_count,
    }
    if feasible_count < len(known_rows):
        warn(
            f"{len(known_rows) - feasible_count:,} sentences violate the model's "
            "constraints and are excluded from the log-likelihood."
        )
    tags = list(map(parse_tag, {*classes, *chain.from_iterable(y)}))
    if all(tags) and any(tag and tag.role in "BI" for tag in tags):
        scores["spans"] = span_scores(y, predicted)
    return scores


def _sum_finite_log_likelihoods(
    model: Any, X: list[Any], y: list[Any], rows: list[int]
) -> tuple[float, int]:
    """Return the total log-likelihood and the count of the feasible sentences in `rows`."""
    total = model.log_likelihood([X[i] for i in rows], [y[i] for i in rows]) if rows else 0.0
    if total > -np.inf:
        return total, len(rows)
    if len(rows) == 1:
        return 0.0, 0
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    (first_total, first_count), (second_total, second_count) = (
        _sum_finite_log_likelihoods(model, X, y, half) for half in halves
    )
    return first_total + second_total, first_count + second_count
