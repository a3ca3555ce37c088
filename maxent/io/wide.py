"""Reshaping of choice data from wide format (one row per choice) to long (one per candidate)."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import BoolArray
from maxent.errors import format_items
from maxent.features.frames import as_frame
from maxent.io.header import normalize_name

GROUP_COLUMN, ALTERNATIVE_COLUMN = "group", "alternative"


def wide_to_long(
    table: Any,
    choice: str | None,
    varying: Sequence[str] | Mapping[str, Mapping[Hashable, str]],
    available: str | Mapping[Hashable, str] | None = None,
    sep: str = ".",
) -> Any:
    """Return a pandas frame with one row per available alternative of each choice.

    Its columns are ``group`` (the row index in `table`), ``alternative``, `choice` (1 or 0), the
    `varying` columns, and the remaining columns of `table`, repeated.

    Parameters
    ----------
    table : pandas or Polars frame
    choice : str or None
        The column that names the chosen alternative. Pass None for prediction data.
    varying : list or mapping
        Stems, such as ``"cost"`` for the columns ``cost.bus`` and ``cost.car``, or ``bus.cost`` and
        ``car.cost``. Or a mapping from each output column to its input columns by alternative.
        An alternative with no input column gets 0.
    available : str, mapping or None
        A stem or a mapping by alternative, for columns that are 0 where the alternative is
        unavailable. An alternative whose `varying` cells are all empty is also unavailable.
    sep : str, default "."
        The separator between a stem and an alternative.

    Examples
    --------
    >>> trips = pd.DataFrame({"mode": ["bus", "car"], "cost.bus": [2, None], "cost.car": [5, 4]})
    >>> wide_to_long(trips, "mode", ["cost"])
       group alternative  mode  cost
    0      0         bus     1   2.0
    1      0         car     0   5.0
    2      1         car     1   4.0
    """
    if (wide := as_frame(table)) is None:
        raise ValueError(f"table is {table!r:.60}. Expected a pandas or Polars frame.")
    stems: Sequence[str] = ()
    if not isinstance(varying, Mapping):
        stems = [varying] if isinstance(varying, str) else varying
        varying = {stem: _find_stem_columns(stem, wide, sep) for stem in stems}
    availability_columns = (
        _find_stem_columns(available, wide, sep) if isinstance(available, str) else available or {}
    )
    sources = [*varying.values(), availability_columns]
    used_columns = [name for columns in sources for name in columns.values()] + [choice] * (
        choice is not None
    )
    if missing_columns := [name for name in used_columns if name not in wide.columns]:
        raise ValueError(
            f"table lacks {format_items(missing_columns)}. Its columns are "
            f"{format_items(wide.columns)}."
        )
    remaining = wide.drop(columns=used_columns)
    if conflicts := {GROUP_COLUMN, ALTERNATIVE_COLUMN, *varying} & {*remaining.columns, choice}:
        raise ValueError(
            f"table has a column named {format_items(sorted(conflicts))}, which conflicts with an "
            "output column. Rename it."
        )

    # The suffix "1" and the cell values 1 and 1.0 all identify the same alternative.
    labels = {_label_to_key(label): label for columns in sources for label in columns}
    if not labels:
        raise ValueError("varying names no column. Pass at least one stem.")
    varying_keys = {_label_to_key(label) for columns in varying.values() for label in columns}
    known_keys = (
        varying_keys.union(map(_label_to_key, wide[choice].unique().tolist())) if choice else labels
    )
    if unknown_labels := [label for key, label in labels.items() if key not in known_keys]:
        raise ValueError(
            f"available names {format_items(unknown_labels)}, which has no varying column and is "
            f"never chosen. The alternatives are {format_items(sorted(known_keys))}."
        )
    _require_consistent_spelling(varying)
    by_stem = {stem: varying[stem] for stem in stems}
    by_stem |= {available: availability_columns} if isinstance(available, str) else {}
    _require_no_unmatched_columns(by_stem, labels, remaining.columns, sep)
    cells = {
        name: _stack_by_alternative(wide, columns, labels, 0) for name, columns in varying.items()
    }
    flags = _stack_by_alternative(wide, availability_columns, labels, 1).fillna(0)
    if not flags.isin([0, 1]).all():
        raise ValueError(
            f"available contains {flags[~flags.isin([0, 1])].iloc[0]!r}. Expected 0 or 1."
        )
    available_mask = (flags == 1).to_numpy(bool).reshape(len(labels), -1).T.copy()
    for index, key in enumerate(labels):
        if alternative_columns := [
            name
            for variable_columns in varying.values()
            for label, name in variable_columns.items()
            if _label_to_key(label) == key
        ]:
            available_mask[:, index] &= wide[alternative_columns].notna().any(axis=1).to_numpy()

    groups, alternative_indices = np.nonzero(available_mask)
    long = {
        GROUP_COLUMN: groups,
        ALTERNATIVE_COLUMN: pd.Series(labels.values()).array[alternative_indices],
    }
    if choice is not None:
        chosen = _find_chosen_indices(wide[choice], labels, available_mask)
        long[choice] = (chosen[groups] == alternative_indices).astype(int)
    long |= {
        name: values.array[alternative_indices * len(wide) + groups]
        for name, values in cells.items()
    }
    return pd.concat([pd.DataFrame(long), remaining.iloc[groups].reset_index(drop=True)], axis=1)


def _label_to_key(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _normalize_for_matching(name: str) -> str:
    """Normalize `name` by removing letter case, spaces, separators and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)|[\s_.]|(?<=\w)-(?=\D)", "", normalize_name(name))


def _require_consistent_spelling(varying: Mapping[str, Mapping[Hashable, str]]) -> None:
    """Reject two spellings of an alternative, unless one variable has a column for each."""
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    by_variable = [
        {_label_to_key(label): name for label, name in variable_columns.items()}
        for variable_columns in varying.values()
    ]
    for columns in by_variable:
        for label, column in columns.items():
            spellings[_normalize_for_matching(label)].setdefault(label, column)
    for variants in spellings.values():
        if not any(variants.keys() <= columns.keys() for columns in by_variable):
            raise ValueError(
                f"The columns {format_items(variants.values())} spell an alternative as "
                f"{format_items(variants)}, and each spelling would become a separate alternative. "
                "Rename the columns, or pass varying as a mapping with one spelling."
            )


def _require_no_unmatched_columns(
    by_stem: Mapping[str, Mapping[Hashable, str]], labels: Iterable[str], unused: Any, sep: str
) -> None:
    """Raise if an alternative would get the default value only because its column is misnamed."""
    names = {_normalize_for_matching(name): name for name in unused if isinstance(name, str)}
    for stem, columns in by_stem.items():
        matched = set(map(_label_to_key, columns))
        for label in (label for label in labels if label not in matched):
            for expected in (stem + sep + label, label + sep + stem):
                if (name := names.get(_normalize_for_matching(expected))) is not None:
                    raise ValueError(
                        f"The column {name!r} looks like {stem!r} of the alternative {label!r}, "
                        f"but is not named like {next(iter(columns.values()))!r}. Rename it, or "
                        "pass the columns by alternative as a mapping."
                    )


def _find_stem_columns(stem: str, wide: Any, sep: str) -> dict[Hashable, str]:
    names = [name for name in wide.columns if isinstance(name, str) and name != stem]
    for strip, affix in (str.removeprefix, stem + sep), (str.removesuffix, sep + stem):
        if columns := {strip(name, affix): name for name in names if strip(name, affix) != name}:
            are_integers = all(key.isdecimal() and key == str(int(key)) for key in columns)
            return {int(key) if are_integers else key: name for key, name in columns.items()}
    raise ValueError(
        f"No column is named like '{stem}{sep}bus' or 'bus{sep}{stem}' among "
        f"{format_items(wide.columns)}. Change sep, or pass the columns by alternative as a "
        "mapping."
    )


def _stack_by_alternative(
    wide: Any, columns: Mapping[Hashable, str], labels: Mapping[str, Any], default: int
) -> Any:
    """Concatenate `columns` in the order of `labels`, using `default` for a missing column."""
    values_by_key = {_label_to_key(label): wide[name] for label, name in columns.items()}
    default_values = pd.Series(np.full(len(wide), default))
    return pd.concat([values_by_key.get(key, default_values) for key in labels], ignore_index=True)


def _find_chosen_indices(choices: Any, labels: Mapping[str, Any], available_mask: BoolArray) -> Any:
    """Return the index in `labels` of each row's choice."""
    codes, distinct = pd.factorize(choices)
    index_by_key = {key: index for index, key in enumerate(labels)}
    chosen = np.array(
        [*(index_by_key.get(_label_to_key(label), -1) for label in distinct.tolist()), -1]
    )[codes]
    for invalid_mask, reason in (
        (chosen < 0, f"is none of {format_items(labels.values())}"),
        (~available_mask[np.arange(len(chosen)), chosen], "is not available in that set"),
    ):
        for row in np.flatnonzero(invalid_mask)[:1]:
            raise ValueError(
                f"The choice in set {row}, the row with the index {choices.index.tolist()[row]!r}, "
                f"is {choices.tolist()[row]!r}, which {reason}. Correct it, or drop the row."
            )
    return chosen
