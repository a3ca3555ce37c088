"""The candidate labels of each `MaxEnt` input: all classes, or the result of `candidates`."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from maxent.arrays import FloatArray
from maxent.encoding.dataset import require_score_memory
from maxent.encoding.labels import as_list, unwrap_tensors
from maxent.encoding.validation import flatten_label_offsets, require_parameter
from maxent.structures.categorical import Categorical, RaggedCategorical


class LabelCandidates(NamedTuple):
    """Each input's candidates, as `label_lists`, as `label_indices` and as a `structure`."""

    classes: list[Any]
    label_lists: Sequence[Sequence[Any]]
    label_indices: Iterable[dict[Any, int]]
    structure: RaggedCategorical
    offset: FloatArray | None


def create_label_candidates(classes: list[Any], n_inputs: int, offset: Any) -> LabelCandidates:
    require_score_memory(n_inputs, n_inputs * len(classes))
    return LabelCandidates(
        classes,
        [classes] * n_inputs,
        repeat(index_labels(classes)),
        Categorical(n_inputs, len(classes)),
        flatten_label_offsets(offset, n_inputs, len(classes), log_odds=False),
    )


def create_candidate_reader(candidates: Any) -> Callable[[Any], list[Any]] | None:
    """Return a function that gives the result of `candidates` as a new list; None for None."""
    if candidates is None:
        return None
    require_parameter("candidates", candidates, callable(candidates), "a function of an input")

    def list_candidates(x: Any) -> list[Any]:
        labels = candidates(x)
        labels = (
            sorted(labels, key=repr) if isinstance(labels, set) else as_list(labels, "Its result")
        )
        return list(unwrap_tensors(labels))

    return list_candidates


def read_candidates(function: Callable[[Any], list[Any]], inputs: list[Any]) -> list[list[Any]]:
    """Return the labels that `function`, from `create_candidate_reader`, gives each input."""
    lists = []
    for row, x in enumerate(inputs):
        try:
            labels = function(x)
        except Exception as error:
            error.add_note(f"In the candidates function, on X[{row}].")
            raise
        if not labels or not _are_distinct(labels):
            raise ValueError(
                f"The candidates of X[{row}] are {labels!r:.80}. "
                "Give one or more hashable labels, each once."
            )
        lists.append(labels)
    return lists


def _are_distinct(labels: list[Any]) -> bool:
    try:
        return len(set(labels)) == len(labels)
    except TypeError:
        return False


def index_labels(labels: Sequence[Any]) -> dict[Any, int]:
    return dict(zip(labels, range(len(labels)), strict=True))
