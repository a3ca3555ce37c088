"""Moment matching, expressed as the likelihood of a single choice."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray
from maxent.design.base import Design, as_matrix, write_hstack
from maxent.objective.targets import Outcomes
from maxent.objective.tiling import Batch
from maxent.structures.categorical import RaggedCategorical

# A candidate with odds of exp(-40) changes no other probability in float64.
_NEGLIGIBLE_LOG_ODDS = 40.0


class MomentMatchingProblem:
    """A choice among the points of `support` and one observed candidate with features `means`.

    That candidate has the offset ``-value_offset``, so its probability is negligible. Its loss is
    ``log(1 + exp(J + value_offset))`` for ``J = log Z - w . means``. This equals J plus a constant
    but is nonnegative, as solvers require.
    """

    def __init__(self, support: Batch, means: FloatArray) -> None:
        assert support.offset is not None
        design, self._offset = support.design, support.offset
        if design.is_dense:
            rows = np.empty((design.n_scores + 1, len(means)))
            write_hstack(design.joint, rows[:-1])
            rows[-1] = means
        else:
            rows = sparse.vstack([design.to_sparse(), means[None]], format="csr")
        self._design = Design(1, rows.shape[0], joint=(as_matrix(rows),))
        self.target = Outcomes(np.array([len(self._offset)], np.int32), np.ones(1))

    def generate_batches(self) -> Iterator[tuple[Batch, float]]:
        """Yield batches with increasing value offsets, since a penalized J can be very negative."""
        structure, value_offset = (
            RaggedCategorical([self._design.n_scores]),
            _NEGLIGIBLE_LOG_ODDS - self._offset.min(),
        )
        while True:
            yield (
                Batch(self._design, structure, np.append(self._offset, -value_offset)),
                value_offset,
            )
            value_offset = 30 * abs(value_offset) + _NEGLIGIBLE_LOG_ODDS

    @staticmethod
    def is_exact(loss: float) -> bool:
        """Return whether the value offset was large enough, given the `loss` at the optimum."""
        return loss > _NEGLIGIBLE_LOG_ODDS - 4
