"""Wrappers for the user's feature functions, and the loops that call them."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, repeat
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from maxent.arrays import IntArray
from maxent.errors import warn
from maxent.features.blocks import FeatureBlocks, ValueTypes
from maxent.features.keys import format_key
from maxent.features.snapshots import SCALAR_TYPES, are_scalar_types, snapshot_value
from maxent.features.templates import Template
from maxent.features.values import ValueReader, format_level

Function = Callable[..., Any]
ProgressCallback = Callable[[int, int], None]

_CHUNK_SIZE = 2_048  # Rows per chunk, small enough that their values stay in cache.
MIN_BATCH_SIZE_FOR_WARNING = 20  # A smaller batch may have no known feature by chance.


class FittedFeatures(Protocol):
    """The attributes of a fitted vocabulary that the readers use."""

    @property
    def groups(self) -> Sequence[Sequence[str]]: ...

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def value_types(self) -> ValueTypes: ...


@dataclass(frozen=True)
class PerLabel:
    """A feature function wrapped by `per_label`."""

    function: Function

    def __repr__(self) -> str:
        return f"per_label({get_feature_name(self.function)})"


def per_label(function: Function) -> PerLabel:
    """Pair each feature that ``function(x)`` returns with every label.

    The function is called once for each input. Its weights are named ``(feature, label)``. For a
    `CRF` it is ``function(x, t)``, and is called once for each token t of a sequence x.

    Examples
    --------
    >>> from maxent import MaxEnt
    >>> model = MaxEnt(per_label(lambda name: {"last": name[-1]})).fit(["Ada", "Tom"], ["f", "m"])
    >>> list(model.weights_)
    [('last=a', 'f'), ('last=a', 'm'), ('last=m', 'f'), ('last=m', 'm')]
    """
    if not callable(function):
        raise ValueError(f"per_label expects a callable g(x), but got {function!r:.60}.")
    return PerLabel(function)


@dataclass(frozen=True)
class PerTransition:
    """A feature function wrapped by `per_transition`."""

    function: Function

    def __repr__(self) -> str:
        return f"per_transition({get_feature_name(self.function)})"


def per_transition(function: Function) -> PerTransition:
    """For a `CRF`: pair each feature of ``function(x, t)`` with the labels of tokens t - 1 and t.

    The function is called once for each token but the first. Its weights are named
    ``(feature, previous, label)``.

    Examples
    --------
    >>> from maxent import CRF
    >>> model = CRF(per_transition(lambda x, t: {"same": x[t] == x[t - 1]}))
    >>> list(model.fit([["so", "so", "good"]], [["a", "b", "c"]]).weights_)[0]
    ('same', 'a', 'b')
    """
    if not callable(function):
        raise ValueError(f"per_transition expects a callable g(x, t), but got {function!r:.60}.")
    return PerTransition(function)


@dataclass(frozen=True)
class Words:
    """A function for `per_label`: counts of a text's lower-cased word n-grams.

    A word is a run of letters, digits, underscores and combining marks.

    Parameters
    ----------
    ngrams : int, default 1
        The maximum number of words in an n-gram.

    Examples
    --------
    >>> Words(ngrams=2)("I see, I SEE.")
    ['i', 'see', 'i', 'see', 'i see', 'see i', 'i see']
    """

    ngrams: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.ngrams, int | np.integer) or self.ngrams < 1:
            raise ValueError(f"ngrams is {self.ngrams!r}. Expected an integer of at least 1.")

    def __call__(self, text: str) -> list[str]:
        if not isinstance(text, str):
            raise ValueError(f"Words expects a string, not {text!r:.60}. Use '' for missing text.")
        if text.isascii():
            words = text.translate(_ASCII_WORDS).split()
        else:
            words = _compile_word_pattern().findall(unicodedata.normalize("NFC", text.lower()))
        ngrams = words.copy()
        for length in range(2, min(self.ngrams, len(words)) + 1):
            ngrams += map(" ".join, zip(*[words[i:] for i in range(length)], strict=False))
        return ngrams


@dataclass(frozen=True)
class Symbols:
    """A CRF `per_label` function that returns each token, of any type, as one feature."""

    uses_format_1_names: bool = False

    def __call__(self, x: Any, t: int) -> list[str]:
        token = x[t] if type(x) is list else _get_token(x, t)
        format_part = format_level if self.uses_format_1_names else format_key
        if type(token) is not str and not self.uses_format_1_names:
            token = tuple(token) if isinstance(token, list) or _is_row(token) else token
        if not isinstance(token, tuple):
            return [format_part(token)]
        return ["/".join(re.sub(r"[\\/]", r"\\\g<0>", format_part(part)) for part in token)]


def _get_token(x: Any, t: int) -> Any:
    """Return the token at integer index `t`, ignoring the labels of a pandas index."""
    if isinstance(x, pd.DataFrame):
        return tuple(x.iloc[t])
    return x.iloc[t] if isinstance(x, pd.Series) else x[t]


def _is_row(token: Any) -> bool:
    return isinstance(token, np.ndarray) and token.ndim == 1


_ASCII_WORDS = re.sub(r"\W", " ", "".join(map(chr, range(128)))).lower()


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which are the vowels of many scripts.
    marks = (mark for mark in map(chr, range(0x10000)) if unicodedata.category(mark)[0] == "M")
    return re.compile(rf"[\w{''.join(marks)}]+")


@dataclass(frozen=True)
class FeatureFunctions:
    """Named feature functions by kind. `per_transition` and `templates` apply to sequences only."""

    per_label: tuple[tuple[str, Function], ...]
    joint: tuple[tuple[str, Function], ...]
    per_transition: tuple[tuple[str, Function], ...]
    templates: tuple[Template, ...]

    @classmethod
    def from_features(cls, features: Any) -> Self:
        """Classify a function, a list of functions, or a mapping from name to function."""
        per_label_functions: list[tuple[str, Any]] = []
        joint, transitions, templates = [], [], []
        for name, feature in get_named_features(features):
            if isinstance(feature, PerLabel | Words):
                per_label_functions.append((name, getattr(feature, "function", feature)))
            elif isinstance(feature, PerTransition):
                transitions.append((name, feature.function))
            elif isinstance(feature, Template):
                templates.append(feature)
            elif callable(feature):
                joint.append((name, feature))
            else:
                raise ValueError(
                    f"features holds {feature!r:.60}, which is not a function. Pass functions, "
                    "per_label(g) or similar wrappers: alone, in a list, or in a mapping by name."
                )
        return cls(tuple(per_label_functions), tuple(joint), tuple(transitions), tuple(templates))

    @property
    def has_only_joint(self) -> bool:
        return not (self.per_label or self.per_transition or self.templates)

    def read_attributes(
        self, inputs: Sequence[Any], progress: ProgressCallback, fitted: FittedFeatures | None
    ) -> FeatureBlocks:
        """Call each g once for each input. `fitted` is None during a fit."""
        reader = ValueReader(len(inputs), "X[{}]".format, value_types := create_value_types(fitted))
        for start in range(0, len(inputs) if self.per_label else 0, _CHUNK_SIZE):
            for source, (name, function) in enumerate(self.per_label):
                values: list[Any] = []
                try:
                    collect_results(values, function, zip(inputs[start : start + _CHUNK_SIZE]))
                except Exception as error:
                    annotate_call_error(error, name, function, "g(x)", f"X[{start + len(values)}]")
                    raise
                reader.add_values(start, values, name, source)
                value_types.record_results(source, name, values)
            progress(start, len(inputs))
        return reader.build_blocks(warn_on_shared_names=fitted is None)

    def read_joint(
        self,
        inputs: Sequence[Any],
        options: Sequence[Sequence[Any]],
        starts: IntArray,
        progress: ProgressCallback,
        fitted: FittedFeatures | None,
    ) -> FeatureBlocks:
        """Call each f once per input and candidate label. `starts` has the offsets of `options`."""

        def format_location(row: int) -> str:
            i = int(starts.searchsorted(row, side="right")) - 1
            return f"X[{i}] and the label {options[i][row - starts[i]]!r}"

        reader = ValueReader(
            int(starts[-1]), format_location, value_types := create_value_types(fitted)
        )
        step = max(_CHUNK_SIZE * len(inputs) // max(int(starts[-1]), 1), 1)
        for first in range(0, len(inputs) if self.joint else 0, step):
            labels = options[first : first + step]
            xs = chain.from_iterable(
                map(repeat, inputs[first : first + step], map(len, labels), strict=True)
            )
            pairs = list(zip(xs, chain.from_iterable(labels), strict=True))
            start = int(starts[first])
            for source, (name, function) in enumerate(self.joint):
                values: list[Any] = []
                try:
                    collect_results(values, function, pairs)
                except Exception as error:
                    annotate_call_error(
                        error, name, function, "f(x, y)", format_location(start + len(values))
                    )
                    raise
                if fitted is None and not first and len(labels[0]) > 1:
                    check_split_conjunction(name, values[:2], labels[0][:2])
                reader.add_values(start, values, name, source)
                value_types.record_results(source, name, values)
            progress(first, len(inputs))
        return reader.build_blocks(warn_on_shared_names=fitted is None)


def get_named_features(features: Any) -> list[tuple[str, Any]]:
    """Return a feature, a list of them or a mapping by name, as pairs of a name and a feature."""
    if isinstance(features, Mapping):
        named = [(str(name), feature) for name, feature in features.items()]
    else:
        feature_list = features if isinstance(features, list | tuple) else [features]
        named = [(get_feature_name(feature), feature) for feature in feature_list]
    if not named:
        raise ValueError("features is empty. Pass at least one function, or None.")
    return named


def read_values(
    inputs: Sequence[Any],
    progress: ProgressCallback,
    convert: Function | None = None,
    fitted: FittedFeatures | None = None,
) -> FeatureBlocks:
    """Read inputs that are feature values, or that `convert` maps to feature values.

    Feature names use the same format as the `fitted` vocabulary, if there is one.
    """
    reader = ValueReader(len(inputs), "X[{}]".format, create_value_types(fitted))
    for start in range(0, len(inputs), _CHUNK_SIZE):
        chunk = inputs[start : start + _CHUNK_SIZE]
        reader.add_values(start, list(map(convert, chunk) if convert else chunk))
        progress(start, len(inputs))
    return reader.build_blocks()


def create_value_types(fitted: FittedFeatures | None) -> ValueTypes:
    """Return an empty `ValueTypes` that uses the name format of `fitted`, if it is given."""
    return ValueTypes() if fitted is None else fitted.value_types.create_empty()


def check_known_features(
    input_count: int, *blocks_and_vocabularies: tuple[FeatureBlocks, FittedFeatures]
) -> None:
    """Warn if a large batch has no feature that is in the corresponding fitted vocabulary."""
    if input_count < MIN_BATCH_SIZE_FOR_WARNING or not any(
        fitted.groups for _, fitted in blocks_and_vocabularies
    ):
        return
    for blocks, fitted in blocks_and_vocabularies:
        # A key whose value is False or 0 is known too, although it makes no entry.
        for names in *(block.names for block in blocks.blocks), blocks.value_types.numeric_keys:
            if len(names) and not set(names).isdisjoint(fitted.names):
                return
    warn_of_unknown_features(
        input_count, next(fitted.names[0] for _, fitted in blocks_and_vocabularies if fitted.groups)
    )


def warn_of_unknown_features(input_count: int, example_name: str) -> None:
    warn(
        f"None of the {input_count:,} inputs has a feature that has a weight, so the predictions "
        f"do not depend on them. The model's features are named like {example_name!r:.60}. "
        "Check that the inputs and any feature functions have the same form as in the fit."
    )


def check_split_conjunction(name: str, results: Sequence[Any], labels: Sequence[Any]) -> None:
    """Warn if a function's `results` for one input and two `labels` are like ``(word, label)``."""
    first, second = results
    if type(first) is dict and type(second) is dict:
        pairs = [(value, second.get(key)) for key, value in first.items()]
    else:
        pairs = [(first, second)]
    for left, right in pairs:  # Nested tuples are appended.
        if not (isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right)):
            continue
        pairs += (members := list(zip(left, right, strict=True)))
        if not are_scalar_types(map(type, left + right)):
            continue
        differing = [pair for pair in members if pair[0] != pair[1]]
        if differing == [tuple(labels)] and len(left) > 1 and None not in left:
            warn(
                f"The feature function {name!r} returned the tuple {left!r:.60}, which is one "
                "feature for each member, so only the label has an effect. For one conjunction, "
                f"put the tuple in a list: [{left!r:.60}]."
            )
            return


def collect_results(
    values: list[Any], function: Function, calls: Iterable[tuple[Any, ...]]
) -> None:
    """Append a snapshot of each call's result, since the next call may overwrite it."""
    if type(function) in (Words, Symbols):  # These return new lists.
        for arguments in calls:
            values.append(function(*arguments))
        return
    for arguments in calls:
        # The commonest results are handled inline, which saves a Python call for each.
        if (result_type := type(result := function(*arguments))) is dict:
            is_flat = are_scalar_types(map(type, result.values()))
        elif result_type in SCALAR_TYPES:
            values.append(result)
            continue
        else:
            is_flat = result_type is list and are_scalar_types(map(type, result))
        values.append(result.copy() if is_flat else snapshot_value(result))


def annotate_call_error(
    error: Exception, name: str, function: Function, call_signature: str, location: str
) -> None:
    """Add `location` to `error`. Raise ValueError if `function` rejects `call_signature`."""
    try:
        inspect.signature(function).bind(*call_signature.split(","))
    except TypeError:
        raise ValueError(
            f"The feature function {name!r} cannot be called as {call_signature}. "
            "A function that takes "
            "no label goes inside per_label(g), as g(x), or as g(x, t) for a CRF."
        ) from error
    except ValueError:  # Some built-in functions have no signature.
        pass
    error.add_note(f"In the feature function {name!r}, on {location}.")


def get_feature_name(feature: Any) -> str:
    if isinstance(feature, PerLabel | PerTransition):
        return get_feature_name(feature.function)
    if isinstance(feature, partial):
        return get_feature_name(feature.func)
    return str(getattr(feature, "__name__", type(feature).__name__))
