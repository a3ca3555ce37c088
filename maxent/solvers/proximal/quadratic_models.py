"""Choosing and building the quadratic model of a proximal Newton step, by its cost."""

from functools import cached_property
from math import isqrt

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.objective.cost_model import estimate_factorization_cost
from maxent.objective.hessian_operator import replace_zeros_with_ones
from maxent.objective.objective import Evaluation, Objective
from maxent.objective.sampled_hessian import estimate_submatrix
from maxent.solvers.block_preconditioner import choose_block_size
from maxent.solvers.proximal.block_metric import BlockMetric, CoordinateDescentMetric, HessianBlock
from maxent.solvers.proximal.coordinate_descent import (
    ColumnHessianProducts,
    ColumnMajorDesign,
    CoordinateDescent,
    build_node_columns,
)
from maxent.solvers.proximal.hessian_blocks import (
    compute_label_submatrices,
    compute_submatrix,
)
from maxent.solvers.proximal.hessian_products import HessianProducts
from maxent.solvers.proximal.row_shifts import RowShifts
from maxent.solvers.proximal.subproblem import QuadraticModel

STIFFNESS_RATIO = 1e8
_INITIAL_BLOCK_SIZE, _MAX_BLOCK_SIZE = 32, 4_096
_MAX_PRODUCT_BLOCK_SIZE = 300  # Weights in a block that costs a Hessian product for each.
# A Hessian matrix may cost this many passes, or as many as the last subproblem took.
_MATRIX_PASS_BUDGET = 30
_MAX_NODE_ENTRIES = 10  # For each score. Columns of denser features take too much memory.


def count_matrix_rows(objective: Objective, positions: IntArray) -> int:
    """Return the order of the matrix that covers `positions` with complete table rows."""
    design = objective.batch.design
    paired = positions[positions < design.n_paired] // max(design.table_shape[1], 1)
    return len(np.unique(paired)) * design.table_shape[1] + len(positions) - len(paired)


def find_stiff_weights(
    objective: Objective, positions: IntArray, diagonal: FloatArray
) -> BoolArray:
    """Return a mask of the `positions` whose penalty is negligible relative to the curvature."""
    return np.asarray(diagonal > STIFFNESS_RATIO * objective.effective_l2[positions] ** 2)


def build_exact_metric(
    objective: Objective, weights: FloatArray, positions: IntArray
) -> BlockMetric:
    """Return the Hessian of the weights at `positions` as one block."""
    matrix = compute_submatrix(objective, weights, positions)
    return BlockMetric(
        replace_zeros_with_ones(matrix.diagonal().copy()),
        [HessianBlock(np.arange(len(matrix)), matrix)],
    )


class QuadraticModelBuilder:
    """Builds models whose dense blocks grow whenever their subproblems take many products."""

    def __init__(self, objective: Objective, random: np.random.RandomState) -> None:
        self._objective, self._random = objective, random
        self._block_size = _INITIAL_BLOCK_SIZE
        if objective.is_structured:
            self._block_size = min(2 * choose_block_size(objective), _MAX_BLOCK_SIZE)
        self._product_count = self._last_product_count = self._total_product_count = 0
        self._blocks: list[HessianBlock] = []  # The last ones, with positions as their indices.
        self.use_exact_matrices = False  # Whether to use every exact matrix that is small enough.

    def record_cost(self, product_count: int) -> None:
        """Record the number of Hessian products of the last subproblem."""
        if product_count:
            self._last_product_count = product_count
        self._product_count += product_count
        self._total_product_count += product_count
        if (
            self._objective.is_structured
            and self._total_product_count > 2 * self._objective.n_weights
        ):
            self.use_exact_matrices = True
        if self._product_count > 3 * self._block_size:
            self._block_size, self._product_count = min(4 * self._block_size, _MAX_BLOCK_SIZE), 0
            self._blocks = []

    def prefers_matrix(self, positions: IntArray) -> bool:
        """Return whether the Hessian of the weights at `positions` is best formed as a matrix."""
        objective, size = self._objective, self._objective.size
        if objective.is_structured:
            return False
        order = count_matrix_rows(objective, positions)
        # The weights in use have most of a sparse design's entries.
        cost_fraction = 1 if size.n_sparse else (order / objective.n_weights) ** 2
        cost = cost_fraction * size.hessian_cost + 3 * estimate_factorization_cost(order)
        # On a cluster, a matrix takes one round trip and products take hundreds.
        passes = _MATRIX_PASS_BUDGET * (10 if objective.distributed_data else 1)
        used_products = self._last_product_count if size.n_sparse else self._total_product_count
        is_cheap = cost < max(passes, used_products) * size.pass_cost or order <= self._block_size
        # Without sweeps or a block for each label, correlated columns take many products.
        is_cheap |= not size.n_sparse and objective.batch.design.n_labels <= 2
        return order <= _MAX_BLOCK_SIZE and (is_cheap or self.use_exact_matrices)

    def build_product_model(
        self, point: Evaluation, positions: IntArray, is_settled: bool
    ) -> QuadraticModel:
        """Return a model of the weights at `positions` that needs no matrix of them all.

        If `is_settled` is true, the blocks of the last model are reused.
        """
        objective, descent = self._objective, None
        if objective.size.n_sparse and not (objective.distributed_data or objective.is_structured):
            descent = CoordinateDescent.from_columns(
                objective, point.weights, positions, self._columns
            )
            products: HessianProducts = ColumnHessianProducts(objective, point, positions, descent)
        else:
            products = HessianProducts(objective, point, positions)
        # Collinearity slows convergence where the data's curvature far exceeds the penalty's.
        stiffness = objective.effective_l2[positions]
        order = np.argsort(-products.diagonal / np.where(stiffness > 0, stiffness, 1e-6))
        diagonal = replace_zeros_with_ones(products.diagonal.copy())
        if objective.is_structured:
            metric = self._build_structured_metric(point, positions, order, diagonal, products)
            return QuadraticModel(metric, products)
        blocks = self._restrict_last_blocks(positions) if is_settled else []
        if not blocks and (descent is None or self._needs_blocks(positions, diagonal)):
            blocks = self._build_label_blocks(point, positions, order)
            self._blocks = [HessianBlock(positions[indices], matrix) for indices, matrix in blocks]
        shifts = RowShifts.from_indices(objective, positions)
        return QuadraticModel(BlockMetric(diagonal, blocks), products, descent, shifts)

    def _needs_blocks(self, positions: IntArray, diagonal: FloatArray) -> bool:
        """Return whether coordinate descent needs blocks: it was slow, or weights are stiff."""
        design = self._objective.batch.design
        is_stiff = find_stiff_weights(self._objective, positions, diagonal)
        is_stiff &= positions < design.n_weights - design.intercept * design.table_shape[1]
        return self._block_size > _INITIAL_BLOCK_SIZE or bool(is_stiff.any())

    def _restrict_last_blocks(self, positions: IntArray) -> list[HessianBlock]:
        blocks = []
        for members, matrix in self._blocks:
            indices = positions.searchsorted(members)
            if (is_kept := positions.take(indices, mode="clip") == members).any():
                blocks.append(HessianBlock(indices[is_kept], matrix[is_kept][:, is_kept]))
        return blocks

    def _build_label_blocks(
        self, point: Evaluation, positions: IntArray, order: IntArray
    ) -> list[HessianBlock]:
        """Return a block for each label, and one for the rest, of the first weights in `order`."""
        objective, design = self._objective, self._objective.batch.design
        is_paired = (positions[order] < design.n_paired) & (design.n_labels > 1)
        blocks = []
        if len(indices := np.sort(order[~is_paired][: self._block_size])):
            matrix = compute_submatrix(objective, point.weights, positions[indices])
            blocks.append(HessianBlock(indices, matrix))
        if len(paired := order[is_paired]):
            labels = positions[paired] % design.table_shape[1]
            size = min(self._block_size, _MAX_BLOCK_SIZE // isqrt(design.n_labels))
            groups = np.split(paired[labels.argsort(kind="stable")], np.bincount(labels).cumsum())
            groups = [np.sort(group[:size]) for group in groups if len(group)]
            members = [positions[group] for group in groups]
            blocks += map(
                HessianBlock,
                groups,
                compute_label_submatrices(objective, point.weights, members),
                strict=True,
            )
        return blocks

    def _build_structured_metric(
        self,
        point: Evaluation,
        positions: IntArray,
        order: IntArray,
        diagonal: FloatArray,
        products: HessianProducts,
    ) -> BlockMetric:
        objective, size = self._objective, self._objective.size
        is_exact = self.use_exact_matrices and len(order) <= _MAX_PRODUCT_BLOCK_SIZE
        if is_exact or not objective.batch.structure.samples:
            block_indices = np.sort(
                order[: _MAX_PRODUCT_BLOCK_SIZE if is_exact else self._block_size]
            )
            matrix = np.array(
                [products.multiply(unit, block_indices) for unit in np.eye(len(block_indices))]
            )
            return BlockMetric(diagonal, [HessianBlock(block_indices, (matrix + matrix.T) / 2)])
        block_indices, remaining_indices = map(np.sort, np.split(order, [self._block_size]))
        seed = self._random.randint(2**31)
        is_stiff = find_stiff_weights(objective, positions[block_indices], diagonal[block_indices])
        matrix = estimate_submatrix(
            objective, point.weights, positions[block_indices], is_stiff, seed
        )
        blocks = [HessianBlock(block_indices, matrix)]
        if (
            not len(remaining_indices)
            or objective.distributed_data
            or size.n_entries > _MAX_NODE_ENTRIES * size.n_scores
        ):
            return BlockMetric(diagonal, blocks)
        columns = build_node_columns(objective.batch, positions[remaining_indices])
        has_entries = np.diff(columns.indptr) > 0  # Features of edges have none.
        remaining_indices, columns = remaining_indices[has_entries], columns[:, has_entries]
        descent = CoordinateDescent.from_nodes(
            objective, point.weights, positions[remaining_indices], columns
        )
        return CoordinateDescentMetric(diagonal, blocks, remaining_indices, descent, self._random)

    @cached_property
    def _columns(self) -> ColumnMajorDesign:
        return ColumnMajorDesign(self._objective.batch.design)
