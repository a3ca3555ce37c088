"""The ``maxent train`` command."""

from argparse import Namespace
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

import maxent
from maxent.cli.datasets import Dataset, as_dicts, read_dataset
from maxent.cli.formats import DataFormat, detect_format, warn_if_conll
from maxent.cli.output import require_writable, write_output
from maxent.errors import format_items, warn
from maxent.io.header import find_name, normalize_name
from maxent.io.numbers import is_number
from maxent.io.source import read_source
from maxent.io.tables import TEXT
from maxent.text import format_count

_COLUMN_FLAGS = "target", "text", "categorical", "ignore", "weight", "group", "alternative"
_FORMATS_BY_FLAG = {
    **dict.fromkeys((*_COLUMN_FLAGS, "header", "missing"), ("table",)),
    **dict.fromkeys(("sep", "decimal", "likelihood"), ("table", "tableaux")),
    **dict.fromkeys(("firth", "reference"), ("table", "svmlight")),
    "template": ("conll", "conllu"),
}


def run_command(flags: Namespace) -> list[str]:
    """Fit and save a model, and return the lines of the report."""
    if flags.output == "-":
        raise ValueError("-o is -, but a model cannot go to standard output. Expected a file path.")
    require_writable(flags.output, flags.data, flags.template)
    template = flags.template and maxent.Template.read(flags.template)
    source = read_source(flags.data, flags.encoding)
    as_table = flags.header is not None or any(getattr(flags, flag) for flag in _COLUMN_FLAGS)
    format_name = flags.format or detect_format(source, as_table)
    _check_flags(flags, format_name)
    if format_name == "table" and not (flags.format or as_table):
        warn_if_conll(source)
    data, source_name = read_dataset(source, DataFormat(format_name), flags), source.name
    del source  # Free the text, which uses as much memory as the parsed data.
    if data.y is None:
        raise ValueError(f"{source_name} has no labels. Training requires labeled data.")

    model, X = _build_model(data, flags, template), data.X
    # With hashed features, one weight per column would use far more memory than the data.
    if format_name == "svmlight" and X.shape[1] > max(X.nnz, 1_000_000):
        X = as_dicts(X)
    arguments = data.keyword_arguments
    if flags.l2 == "auto":
        model = (
            maxent.CrossValidated(model, cv=_choose_fold_count(data))
            .fit(X, data.y, **arguments)
            .model_
        )
    else:
        model.fit(X, data.y, **arguments)
    summary = flags.summary and model.summary(
        X, data.y, weight_type=flags.weight_type or "auto", **arguments
    )
    model.data_format_ = data.data_format.to_dict()
    model.save(flags.output)
    if summary:
        write_output(
            f"{summary}\n".replace("with l2=0 and no L1 penalty", "with --l2 0 and no --l1")
        )
    return [
        f"Read {source_name}: {data.description}.",
        *_format_fit_report(model),
        f"Saved {flags.output}.",
    ]


def _check_flags(flags: Namespace, format_name: str) -> None:
    for flag, formats in _FORMATS_BY_FLAG.items():
        is_set = getattr(flags, flag) is not None if flag == "header" else getattr(flags, flag)
        if is_set and format_name not in formats:
            raise ValueError(
                f"--{flag} is for the format {' or '.join(formats)}, but the input format is "
                f"{format_name}. Remove the flag, or set --format."
            )
    for is_invalid, message in (
        (flags.alternative and not flags.group, "--alternative needs --group."),
        (
            flags.weight_type and not (flags.weight and flags.summary),
            "--weight-type needs --weight and --summary.",
        ),
        (
            flags.likelihood and format_name == "table" and not flags.group,
            "--likelihood needs --group.",
        ),
        (
            flags.group and flags.reference and not flags.alternative,
            "--reference needs --alternative.",
        ),
        (
            flags.group and (flags.firth or flags.text),
            "--group cannot be combined with --firth or --text.",
        ),
        (flags.firth and (flags.l1 or flags.l2), "--firth cannot be combined with --l1 or --l2."),
    ):
        if is_invalid:
            raise ValueError(message)


def _build_model(data: Dataset, flags: Namespace, template: Any) -> Any:
    data_format = data.data_format
    default_l2 = (
        0 if flags.summary or data_format.group else 1e-4 if data_format.format == "tableaux" else 1
    )
    penalties = {"l1": flags.l1, "l2": float({None: default_l2, "auto": 1}.get(flags.l2, flags.l2))}
    if data.corpus:
        return maxent.CRF(template or maxent.WordFeatures(data_format.width or 1), **penalties)
    if data_format.format == "tableaux":
        likelihood = flags.likelihood or "multinomial"  # Frequencies are counts, even if 0 or 1.
        return maxent.ConditionalLogit(bounds=(0, None), likelihood=likelihood, **penalties)
    settings: dict[str, Any] = {
        "categorical": data.categorical or None,
        "missing": flags.missing or "auto",
    }
    if data.choice_arguments:
        alternatives = data.choice_arguments["alternatives"]
        reference = _resolve_reference(flags.reference, alternatives)
        return maxent.ConditionalLogit(
            constants=alternatives is not None,
            reference=reference,
            likelihood=flags.likelihood or "auto",
            **settings,
            **penalties,
        )
    _check_labels(data)
    text_columns = [name for name, kind in data_format.kinds.items() if kind == TEXT] or None
    reference = _resolve_reference(flags.reference, data.y)
    return maxent.LogisticRegression(
        text=text_columns, firth=flags.firth, reference=reference, **settings, **penalties
    )


def _choose_fold_count(data: Dataset) -> int:
    if (unit_count := data.set_count if data.choice_arguments else len(data.y)) < 2:
        raise ValueError(
            "--l2 auto requires at least 2 rows, choice sets or sentences, but the data has "
            f"{unit_count}. Set --l2 to a number."
        )
    return min(unit_count, 5)


def _resolve_reference(reference: str | None, values: Any) -> Any:
    """Return the element of `values` that matches the --reference argument."""
    if reference is None:
        return None
    value_by_name = {str(value): value for value in pd.unique(values).tolist()}
    if (matched_name := find_name(reference, value_by_name)) is None:
        raise ValueError(
            f"--reference is {reference!r}. Expected one of {format_items(value_by_name)}."
        )
    return value_by_name[matched_name]


def _check_labels(data: Dataset) -> None:
    labels, target = pd.unique(data.y).tolist(), data.data_format.target
    has_fractions = any(
        is_number(label) and not label.lstrip("+-").isdecimal() for label in map(str, labels)
    )
    if len(labels) > max(20, 0 if has_fractions else len(data.y) / 2) or (
        has_fractions and len(labels) == len(data.y) > 2
    ):
        raise ValueError(
            f"The target{f' {target!r}' * bool(target)} looks like measurements or identifiers, "
            f"not classes: it has {len(labels):,} values, such as {format_items(labels[:3])}."
            + " Select the class column with --target."
            * bool(target)
        )
    variants_by_name = defaultdict(list)
    for label in labels:
        variants_by_name[normalize_name(str(label))].append(label)
    for variants in variants_by_name.values():
        if len(variants) > 1:
            warn(
                f"The labels {format_items(variants)} differ only in case or whitespace, but "
                "are treated as distinct classes."
            )


def _format_fit_report(model: Any) -> list[str]:
    weights, report = np.asarray(model.weights_), model.report_
    penalty = (
        "Firth's correction"
        if getattr(model, "firth", False)
        else f"l1={model.l1:g}, l2={model.l2:g}"
    )
    dropped_count = getattr(model, "dropped_count_", 0)
    unit = "choice set" if model._input_kind == "choice_sets" else "row"
    return [
        *[f"Dropped {format_count(dropped_count, f'incomplete {unit}')}."] * bool(dropped_count),
        *[f"Labels: {format_items(model.classes_.tolist())}."] * bool(len(model.classes_)),
        f"Fitted a {type(model).__name__} with {penalty}: {len(weights):,} weights, "
        f"{np.count_nonzero(weights):,} of them nonzero.",
        f"It {'converged' if report.converged else 'stopped without converging'} "
        f"at J = {model.objective_:.8g}, after {report.n_iter} iterations and "
        f"{report.seconds:.2f} s.",
    ]
