"""Cost estimates for a batch, in single-core nanoseconds, from its shape and sparsity.

Solvers compare these estimates instead of timings, so a fit takes the same steps on every machine.
"""

import math
from typing import Literal, NamedTuple, Self

from maxent.design.base import Design, Matrix
from maxent.design.dense import DenseMatrix
from maxent.objective.tiling import Batch
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical

GramMethod = Literal["dense", "sparse", "labels", "options"]

_CALL_OVERHEAD = 40_000  # The Python overhead of one pass.
_MULTIPLY_ADD_COST = 0.015  # In a large float32 matrix product.


class ProblemSize(NamedTuple):
    """The data statistics available to solvers. They are additive over partitions.

    `round_trip_cost` is the communication overhead of one pass on a cluster.
    """

    n_instances: float
    total_weight: float
    n_scores: float
    n_cells: float
    n_entries: float
    pass_work: float
    hessian_work: float
    n_sparse: int
    n_sparse_grams: int
    round_trip_cost: float = 0.0

    @classmethod
    def from_batch(cls, batch: Batch, total_weight: float) -> Self:
        design, gram_costs, work = (
            batch.design,
            _estimate_gram_costs(batch),
            estimate_pass_cost(batch),
        )
        n_cells = sum(math.prod(matrix.shape) for matrix in design.per_label + design.joint)
        method = min(gram_costs, key=gram_costs.__getitem__)
        totals = design.n_inputs, total_weight, design.n_scores, n_cells, design.n_entries
        return cls(
            *totals, work, work + gram_costs[method], not design.is_dense, method == "sparse"
        )

    def scale_to_subsample(self, stride: int) -> Self:
        """Return the size of a subsample of every `stride`-th instance, with the same weight."""
        scaled_fields = (
            "n_instances",
            "n_scores",
            "n_cells",
            "n_entries",
            "pass_work",
            "hessian_work",
        )
        return self._replace(**{name: getattr(self, name) / stride for name in scaled_fields})

    @property
    def pass_cost(self) -> float:
        return self.pass_work + self.round_trip_cost

    @property
    def hessian_cost(self) -> float:
        return self.hessian_work + self.round_trip_cost

    def estimate_coverage_rows(self, n_weights: int) -> float:
        """Estimate the input count for one observation per weight, which grows with sparsity."""
        return n_weights * max(self.n_cells, 1) / max(self.n_entries, 1)


def estimate_pass_cost(batch: Batch) -> float:
    """Return the cost of a gradient. A Hessian product costs no more."""
    design = batch.design
    product_cost = sum(
        _estimate_product_cost(matrix, design.n_labels) for matrix in design.per_label
    )
    product_cost += sum(_estimate_product_cost(matrix, 1) for matrix in design.joint)
    return _CALL_OVERHEAD + product_cost + 4 * design.n_scores + 2 * design.n_weights


def estimate_hessian_cost(batch: Batch) -> float:
    """Return the cost of the Hessian as a matrix."""
    return estimate_pass_cost(batch) + _estimate_gram_costs(batch)[select_gram_method(batch)]


def estimate_factorization_cost(n_weights: int) -> float:
    """Return the cost of assembling, scaling and factoring a Hessian."""
    return 3 * _CALL_OVERHEAD + 8 * n_weights**2 + _MULTIPLY_ADD_COST * n_weights**3 / 2


def select_gram_method(batch: Batch) -> GramMethod:
    """Return the cheapest method of computing the Hessian matrix."""
    costs = _estimate_gram_costs(batch)
    return min(costs, key=costs.__getitem__)


def _estimate_product_cost(matrix: Matrix, width: int) -> float:
    if isinstance(matrix, DenseMatrix):
        return matrix.n_entries * (0.35 + 0.07 * width)
    return matrix.n_entries * (0.9 + 0.15 * width)


def _estimate_gram_costs(batch: Batch) -> dict[GramMethod, float]:
    design = batch.design
    if isinstance(batch.structure, Categorical) and not design.joint:
        return {"labels": design.n_inputs * _estimate_dense_row_cost(design.n_weights, 0.5)}
    if not isinstance(batch.structure, Bernoulli):
        dense_cost = design.n_scores * _estimate_dense_row_cost(
            design.n_weights, 10 if design.n_paired else 1.5
        )
        if design.is_dense:
            return {"dense": dense_cost}
        entries_per_row = (
            sum(
                matrix.n_entries / max(matrix.shape[0], 1)
                for matrix in design.per_label + design.joint
            )
            + 1
        )
        mean_cost = design.n_inputs * _estimate_dense_row_cost(design.n_weights, 2)
        return {
            "dense": dense_cost,
            "options": 20 * _CALL_OVERHEAD
            + mean_cost
            + design.n_scores * 12 * entries_per_row * (3 + entries_per_row),
        }
    dense_cost = design.n_inputs * _estimate_dense_row_cost(
        design.n_weights, 0.7 if design.is_dense else 1.5
    )
    return (
        {"dense": dense_cost}
        if design.is_dense
        else {"dense": dense_cost, "sparse": _estimate_entry_pair_count(design)}
    )


def _estimate_dense_row_cost(n_weights: int, fill_cost: float) -> float:
    return n_weights * (fill_cost + _MULTIPLY_ADD_COST * n_weights / 2)


def _estimate_entry_pair_count(design: Design) -> float:
    """Estimate the pairs of entries that share a row, allowing for rows of uneven length."""
    return design.n_entries**2 / max(design.n_inputs, 1)
