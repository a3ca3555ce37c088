"""Transition constraints: resolving the `constraints` parameter and detecting violations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.encoding.chain_space import END, START, TRANSITION
from maxent.encoding.token_labels import TokenLabels
from maxent.encoding.validation import require_parameter
from maxent.errors import format_items, warn
from maxent.runtime.jit import jit_kernel
from maxent.tags import (
    OUTSIDE_TAG,
    SCHEMES,
    infer_scheme,
    is_valid_transition,
    normalize_scheme_name,
    parse_tag,
)

_NO_VIOLATION = -1


@dataclass(frozen=True)
class AllowedTransitions:
    """A function ``allowed(previous, label)`` stored as its set of forbidden transitions."""

    forbidden: frozenset[tuple[Any, Any]]

    @classmethod
    def from_transition_mask(cls, transition_mask: FloatArray, classes: Sequence[Any]) -> Self:
        labels = [*classes, None]
        return cls(
            frozenset((labels[i], labels[j]) for i, j in np.argwhere(transition_mask).tolist())
        )

    def __call__(self, previous: Any, label: Any) -> bool:
        return (previous, label) not in self.forbidden


def check_constraints(constraints: Any) -> None:
    is_named = isinstance(constraints, str) and (
        constraints == "auto" or normalize_scheme_name(constraints)
    )
    expected = (
        f'"auto", None, one of {format_items(SCHEMES)}, or a function allowed(previous, label)'
    )
    valid = bool(is_named) or constraints is None or callable(constraints)
    require_parameter("constraints", constraints, valid, expected)


class ConstraintViolations(NamedTuple):
    """Counts of the sequences that violate the inferred tagging scheme, with examples."""

    n_violating: int
    n_with_span: int
    n_sequences: int
    first_violations: list[str]  # One for each partition that has any.

    @classmethod
    def from_labels(cls, setting: Any, classes: Sequence[Any], labels: TokenLabels) -> Self:
        if setting != "auto" or not (scheme := infer_scheme(classes)):
            return cls(0, 0, 0, [])
        transition_mask = build_transition_mask(scheme, classes)
        unreachable_tokens = _find_unreachable_tokens(
            labels.starts, labels.codes, labels.class_masks, transition_mask
        )
        n_violating = int(np.count_nonzero(unreachable_tokens != _NO_VIOLATION))
        inside = np.array([label != "O" for label in classes])
        spans = np.append(0, np.cumsum((labels.class_masks & inside).any(axis=1)[labels.codes]))
        n_with_span = int(np.count_nonzero(np.diff(spans[labels.starts])))
        first = [_describe_violation(labels, unreachable_tokens)] if n_violating else []
        return cls(n_violating, n_with_span, len(unreachable_tokens), first)


def resolve_constraints(
    setting: Any, classes: Sequence[Any], violations: ConstraintViolations
) -> Any:
    """Resolve `setting` to a scheme name, a function or None, given the training labels."""
    if setting != "auto":
        return _normalize_constraints(setting)
    scheme, (n_violating, n_with_span, n_sequences, first) = infer_scheme(classes), violations
    # If most sequences with a span violate the scheme, they use another one, such as IOB1.
    if 0 < 2 * n_violating <= n_with_span:
        warn(
            f"The labels look like {scheme}, but {n_violating:,} of the {n_sequences:,} sequences "
            f"break it. First, {first[0]}. So ill-formed sequences are not ruled out. "
            "Correct the labels, or set constraints=None."
        )
    return None if n_violating else scheme


def resolve_constraints_from_weights(
    setting: Any, classes: Sequence[Any], weights: dict[Any, float]
) -> Any:
    """Resolve `setting` from `weights`. A constrained fit leaves forbidden transitions at zero."""
    if setting != "auto":
        return _normalize_constraints(setting)
    scheme = infer_scheme(classes)
    weight_names = [[(TRANSITION, i, j) for j in classes] + [(END, i)] for i in classes]
    weight_names.append([(START, j) for j in classes])
    forbidden_transitions = np.argwhere(build_transition_mask(scheme, classes)).tolist()
    return (
        None if any(weights.get(weight_names[i][j]) for i, j in forbidden_transitions) else scheme
    )


def _normalize_constraints(setting: Any) -> Any:
    return normalize_scheme_name(setting) if isinstance(setting, str) else setting


def build_transition_mask(constraints: Any, classes: Sequence[Any]) -> FloatArray:
    """Return the transition mask of a scheme, a function or None: 0 if allowed, otherwise -inf."""
    allowed = np.ones((len(classes) + 1, len(classes) + 1), bool)
    if isinstance(constraints, str):
        tags = [parse_tag(label) for label in classes]
        known = [tag for tag in tags if tag and tag.letter in constraints]
        if len(known) < len(tags):
            invalid_labels = [
                label for label, tag in zip(classes, tags, strict=True) if tag not in known
            ]
            raise ValueError(
                f"constraints is {constraints!r}, "
                f"but the labels {format_items(invalid_labels)} are not of that "
                "scheme. Give tags such as 'B-PER', or change constraints."
            )
        known.append(OUTSIDE_TAG)
        allowed[:] = [
            [is_valid_transition(previous, tag, constraints) for tag in known] for previous in known
        ]
    elif constraints is not None:
        allowed[:-1, :-1] = [
            _evaluate_constraint_function(constraints, previous, classes) for previous in classes
        ]
        # A function that does not handle previous=None raises an error or allows no label.
        with suppress(TypeError, AttributeError, LookupError, ValueError):
            if any(first := _evaluate_constraint_function(constraints, None, classes)):
                allowed[-1, :-1] = first
    return np.where(allowed, 0, -np.inf)


def _evaluate_constraint_function(
    allowed: Callable[[Any, Any], Any], previous: Any, classes: Sequence[Any]
) -> list[bool]:
    is_allowed: list[bool] = []
    try:
        for label in classes:
            is_allowed.append(bool(allowed(previous, label)))
    except Exception as error:
        error.add_note(
            f"In the constraints function, on {previous!r} and {classes[len(is_allowed)]!r}."
        )
        raise
    return is_allowed


def describe_forbidden_labels(labels: TokenLabels, transition_mask: FloatArray) -> str:
    """Describe the first label that `transition_mask` forbids; return "" if there is none."""
    if not transition_mask.any():
        return ""
    unreachable_tokens = _find_unreachable_tokens(
        labels.starts, labels.codes, labels.class_masks, transition_mask
    )
    if (unreachable_tokens == _NO_VIOLATION).all():
        return ""
    return (
        "The constraints forbid the labels "
        f"of X[{np.argmax(unreachable_tokens != _NO_VIOLATION)}]: "
        f"{_describe_violation(labels, unreachable_tokens)}. "
        "Correct the labels, or fit with other constraints."
    )


def require_feasible_path(starts: IntArray, transition_mask: FloatArray) -> None:
    """Raise ValueError if `transition_mask` allows no label path for some sequence's length."""
    unrestricted = np.zeros(starts[-1], np.int32), np.ones((1, len(transition_mask) - 1), bool)
    for i in np.flatnonzero(
        _find_unreachable_tokens(starts, *unrestricted, transition_mask) != _NO_VIOLATION
    ):
        raise ValueError(
            f"The constraints allow no labels for the {starts[i + 1] - starts[i]} tokens of X[{i}]."
        )


def _describe_violation(labels: TokenLabels, unreachable_tokens: IntArray) -> str:
    i = int(np.argmax(unreachable_tokens != _NO_VIOLATION))
    token = int(unreachable_tokens[i])
    if token == labels.starts[i + 1]:
        return f"{labels.describe_token(token - 1)}, which cannot end the sequence"
    if token == labels.starts[i]:
        return f"{labels.describe_token(token)}, which cannot start a sequence"
    single = labels.class_masks[labels.codes[token - 1]].sum() == 1
    previous = labels.format_label(token - 1) if single else "the labels before it"
    return f"{labels.describe_token(token)}, which cannot follow {previous}"


@jit_kernel
def _find_unreachable_tokens(
    starts: IntArray, codes: IntArray, class_masks: BoolArray, transition_mask: FloatArray
) -> IntArray:
    """Return the index of each sequence's first token that no allowed path reaches.

    The result is the sequence's stop index if no path can end, and `_NO_VIOLATION` if a path
    exists. s indexes sequences and t tokens. K is the label count and the index of the boundary.
    """
    K = class_masks.shape[1]
    results = np.full(len(starts) - 1, _NO_VIOLATION)
    reached, following = np.empty(K + 1, np.int64), np.empty(K + 1, np.int64)
    for s in range(len(results)):
        reached[0], n_reached = K, int(starts[s + 1] > starts[s])
        for t in range(starts[s], starts[s + 1] + n_reached):
            n_following, ends = 0, t == starts[s + 1]
            for label in range(K if ends else 0, K + ends):
                for i in range(n_reached if ends or class_masks[codes[t], label] else 0):
                    if transition_mask[reached[i], label] == 0:
                        following[n_following] = label
                        n_following += 1
                        break
            if not n_following:
                results[s] = t
                break
            for i in range(n_following):
                reached[i] = following[i]
            n_reached = n_following
    return results
