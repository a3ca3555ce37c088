"""The two likelihoods of choice data, and the check that `y` determines which one applies."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.validation import as_reals, require_parameter
from maxent.errors import NoLabeledSamplesError
from maxent.objective.targets import Counts, Outcomes, StructuredLabels
from maxent.structures.categorical import RaggedCategorical
from maxent.structures.subsets import FixedSizeSubsets

_CODE_HINT = "If y is the chosen alternative, pass y == alternatives."
_COUNT_HINT = 'If the values are counts, set likelihood="multinomial".'


def check_likelihood(likelihood: Any) -> None:
    valid = isinstance(likelihood, str) and likelihood in ("auto", "exact", "multinomial")
    require_parameter("likelihood", likelihood, valid, '"auto", "exact" or "multinomial"')


class EncodedChoices(NamedTuple):
    """The rows' `counts` in set order, the sets' sample `weights`, and the likelihood's inputs."""

    counts: FloatArray
    weights: FloatArray
    structure: RaggedCategorical | FixedSizeSubsets
    target: Outcomes | Counts
    dropped_count: int | None = None  # None if the model keeps incomplete sets.


def read_choices(sets: ChoiceSets, y: Any, weights: FloatArray, likelihood: str) -> EncodedChoices:
    """Validate `y`, which has a value for each row. `weights` has one for each set."""
    check_likelihood(likelihood)
    try:
        counts = as_reals(y, "y")
    except ValueError as error:
        raise ValueError(f"{error} Expected 0, 1 or a count in each row. {_CODE_HINT}") from None
    counts, structure = sets.validate_row_values(counts, "y"), sets.structure
    observed = np.flatnonzero(counts != 0)
    set_indices = structure.spread(np.arange(structure.n_instances))[observed]
    totals = np.bincount(set_indices, counts[observed], structure.n_instances)
    if not (frequencies := totals * weights).any():
        raise NoLabeledSamplesError(
            "No set has both an observation and a weight. In y, give 1 or a count to the rows "
            "that were chosen."
        )
    if likelihood == "exact":
        return _build_exact_choices(sets, counts, totals, weights)
    if np.any(set_indices[1:] == set_indices[:-1]):
        target = Counts(counts * structure.spread(weights), frequencies)
        return EncodedChoices(counts, weights, structure, target)
    outcomes = np.zeros(structure.n_instances, np.int32)
    outcomes[set_indices] = observed - structure.starts[set_indices]
    return EncodedChoices(counts, weights, structure, Outcomes(outcomes, frequencies))


def _build_exact_choices(
    sets: ChoiceSets, counts: FloatArray, totals: FloatArray, weights: FloatArray
) -> EncodedChoices:
    if (invalid := (counts != 0) & (counts != 1)).any():
        row = int(sets.restore_row_order(invalid).argmax())
        raise ValueError(
            f"y[{row}] is {sets.restore_row_order(counts)[row]:g}, "
            f"in {sets.describe_set(row)}, but "
            f'likelihood="exact" expects 1 in the chosen rows and 0 in the others. {_COUNT_HINT}'
        )
    sizes = np.diff(sets.structure.starts)
    frequencies = weights * ((totals > 0) & (totals < sizes))  # Other sets have only one outcome.
    if not (active_mask := frequencies > 0).any():
        raise NoLabeledSamplesError(
            'No set with a weight has both a 1 and a 0, which likelihood="exact" requires. '
            "In y, give 1 to the rows that were chosen and 0 to the others."
        )
    # A set with no weight selects nothing, so that it cannot hide a separation.
    structure = FixedSizeSubsets(sizes, totals * active_mask)
    target = StructuredLabels(counts * structure.spread(active_mask), frequencies, structure.starts)
    return EncodedChoices(counts, weights, structure, target)


@dataclass(frozen=True)
class TargetProfile:
    """What `y` holds in the sets that have a weight. The profiles of partitions can be added.

    `values` is a sample of the distinct values, which is complete if there are at most three.
    `multiple_choice_set` describes a set with several non-zero rows, if there is one.
    """

    set_count: int
    values: frozenset[float]
    varies_within_set: bool
    matched_alternatives: frozenset[float] | None  # None unless each non-zero y is its alternative.
    multiple_choice_set: str

    @classmethod
    def from_choices(cls, sets: ChoiceSets, choices: EncodedChoices) -> Self:
        counts, weights, structure = choices.counts, choices.weights, sets.structure
        if isinstance(choices.target, Outcomes) and counts.max() == 1:  # The common case.
            return cls(len(weights), frozenset({0, 1}), True, None, "")
        active_mask, starts = structure.spread(weights > 0), structure.starts[:-1]
        values = np.unique(counts[active_mask]).tolist()
        varies = (counts != structure.spread(counts[starts]))[active_mask].any()
        chosen = active_mask & (counts != 0)
        multiple = structure.spread(np.add.reduceat(chosen, starts, dtype=int) > 1)
        return cls(
            int(np.count_nonzero(weights)),
            frozenset(values[:2] + values[-1:]),
            bool(varies),
            _match_alternatives(sets, counts, chosen),
            sets.describe_set(int(sets.restore_row_order(multiple).argmax()))
            if multiple.any()
            else "",
        )

    def __add__(self, other: Self) -> Self:
        first, second = self.matched_alternatives, other.matched_alternatives
        return type(self)(
            self.set_count + other.set_count,
            self.values | other.values,
            self.varies_within_set or other.varies_within_set,
            None if first is None or second is None else first | second,
            self.multiple_choice_set or other.multiple_choice_set,
        )

    @property
    def has_counts(self) -> bool:
        return not self.values <= {0, 1}

    def require_unambiguous(self) -> None:
        """Raise ValueError if reading `y` as counts is only one of its plausible meanings."""
        is_constant = self.multiple_choice_set and not self.varies_within_set
        if (is_constant and len(self.values) > 1) or len(self.matched_alternatives or ()) > 1:
            evidence = (
                "is the same in all rows of each set" if is_constant else "equals alternatives"
            )
            raise ValueError(
                f"y {evidence}, so it looks like the code of the chosen alternative. Expected 1 "
                f"in the chosen rows and 0 in the others. {_CODE_HINT} {_COUNT_HINT}"
            )
        if self.values == {1, 2} and self.set_count > 1 and self.multiple_choice_set:
            raise ValueError(
                "y holds only 1 and 2, which look like codes for chosen and not chosen. Expected 1 "
                f"in the chosen rows and 0 in the others, as from y == 1 or y == 2. {_COUNT_HINT}"
            )
        if self.multiple_choice_set and not self.has_counts:
            raise ValueError(
                f"y is 0 or 1, with several ones in {self.multiple_choice_set}. Set "
                'likelihood="exact" if those rows were selected together, as the cases of a '
                'matched set are; or likelihood="multinomial" if they are counts of independent '
                "choices, as a grammar's frequencies are. If they belong to different sets, give "
                "groups every column that identifies a set."
            )


def _match_alternatives(
    sets: ChoiceSets, counts: FloatArray, chosen: Any
) -> frozenset[float] | None:
    """Return the values of the `chosen` rows if each is the code of its row's alternative."""
    if sets.alternatives is None:
        return None
    codes, distinct = sets.encoded_alternatives
    numbers = np.array([label if isinstance(label, Real) else np.nan for label in distinct], float)
    matches = np.array_equal(numbers[codes[sets.row_order][chosen]], counts[chosen])
    return frozenset(np.unique(counts[chosen]).tolist()) if matches else None
