"""Construction of summaries and marginal effects from a fitted model and its data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from maxent.arrays import IntArray
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.classes import compute_class_totals
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.validation import require_parameter
from maxent.errors import format_items
from maxent.named import NamedVector, Names
from maxent.objective.firth import FirthObjective
from maxent.objective.objective import Objective
from maxent.runtime.partitions import Partitions
from maxent.solvers.minimize import minimize_objective
from maxent.solvers.stopping import IterationMonitor, SolverOptions, StoppingCriterion
from maxent.statistics.contrasts import find_factors, make_contrasts
from maxent.statistics.covariance import MAX_COVARIANCE_WEIGHTS, CovarianceEstimator
from maxent.statistics.effects import compute_marginal_effects
from maxent.statistics.nesting import compute_fingerprint
from maxent.statistics.summary import Estimates, FitStatistics, Summary
from maxent.statistics.weighting import check_weight_type, compute_weighting
from maxent.text import escape_unprintable


def check_weight_count(n_weights: int, limit_description: str) -> None:
    if n_weights > MAX_COVARIANCE_WEIGHTS:
        raise ValueError(
            f"The model has {n_weights:,} weights, but {limit_description} at most "
            f"{MAX_COVARIANCE_WEIGHTS:,}. Use fewer features."
        )


class Clusters(NamedTuple):
    """The number of clusters, and the cluster index of each input.

    On Dask each partition has separate `codes`, of which the first `n_shared` denote the same
    clusters in all partitions.
    """

    n_clusters: int
    codes: IntArray | None
    n_shared: int = 0


class StatisticalInference:
    """Inference on the weights of a fitted `model`, given its encoded `data`.

    `losses` holds the `WeightedLoss` of each partition of the data.
    """

    def __init__(
        self,
        model: Any,
        data: EncodedDataset,
        losses: Partitions,
        covariance: str,
        weight_type: str,
        clusters: Clusters | None = None,
    ) -> None:
        is_valid = isinstance(covariance, str) and covariance in ("observed", "robust")
        require_parameter("covariance", covariance, is_valid, '"observed" or "robust"')
        check_weight_type(weight_type)
        if not data.batch.structure.is_exact:
            raise ValueError(
                "Standard errors need exact inference, but at least one graph in X uses loopy "
                "belief propagation."
            )
        self._model, self._dataset = model, data
        self._objective = objective = model._build_objective(data)
        self._weighting = weighting = compute_weighting(model, data, objective, losses, weight_type)
        self._is_robust = covariance == "robust" or bool(clusters or weighting.squared_loss)
        self._standard_error_description = (
            f"{'Robust' if self._is_robust else 'Observed'} standard errors"
        )
        if clusters:
            if clusters.n_clusters < 2:
                raise ValueError(
                    "clusters has only one value; expected at least 2. Pass many distinct "
                    "cluster IDs, or omit clusters."
                )
            objective = replace(objective, cluster_ids=clusters.codes)
            self._standard_error_description = (
                f"Standard errors for {clusters.n_clusters:,} clusters"
            )
        # A cluster's gradient is a weighted sum, whatever the type of the weights.
        n_shared, squared_loss = (
            (clusters.n_shared, None) if clusters else (0, weighting.squared_loss)
        )
        self._covariance_estimator = CovarianceEstimator(
            objective, model._weights, self._is_robust, n_shared, squared_loss
        )
        self._is_penalized = bool(
            objective.l2.any() or (objective.l1_box_penalty and objective.l1_box_penalty.l1.any())
        )

    def _format_header(self, title: str) -> list[str]:
        weight_type, observation_count, _ = self._weighting
        weight_description = f" with {weight_type} weights" if weight_type else ""
        lines = [
            f"{title} on {observation_count:,.10g} observations{weight_description}. "
            f"{self._standard_error_description}."
        ]
        if count := self._dataset.dropped_count:
            unit = "choice set" if isinstance(self._dataset.space, ChoiceSpace) else "row"
            lines.append(f"Dropped {count:,} {unit}{'s' * (count > 1)} with missing values.")
        point = self._covariance_estimator.evaluation
        if self._covariance_estimator.gap > max(0.01, 10 * self._model.tol * abs(point.value)):
            lines.append(
                "The weights are not the optimum for these data; standard errors assume they are."
            )
        return lines

    def build_summary(self, get_partition_index: Callable[[], int] = int) -> Summary:
        """Build the summary. On Dask, `get_partition_index` gives a worker its partition index."""
        estimator, space, weights = (
            self._covariance_estimator,
            self._dataset.space,
            self._model._weights,
        )
        objective, is_firth = (
            estimator.reparameterization.objective,
            isinstance(self._objective, FirthObjective),
        )
        point, fingerprint = estimator.evaluation, None
        is_maximum_likelihood = not (self._is_penalized or is_firth)
        if is_maximum_likelihood and not self._is_robust:
            fingerprint = compute_fingerprint(
                self._objective, estimator, weights, list(space.names), get_partition_index
            )
        statistics = FitStatistics(
            -point.value
            if is_maximum_likelihood
            else objective.compute_log_likelihood(point.weights),
            self._compute_null_log_likelihood(objective),
            self._weighting.observation_count,
            estimator.n_parameters,
            "with intercepts alone" if space.intercept else "at zero weights",
            self._weighting.weight_type,
            self._dataset.dropped_count,
            is_maximum_likelihood,
            fingerprint,
        )
        title = type(self._model).__name__ + " with Firth's correction" * is_firth
        header_lines = self._format_header(title) + _describe_reference_class(space)
        recoding, is_base = (
            sparse.eye_array(len(weights), format="csr"),
            np.zeros(len(weights), bool),
        )
        if self._is_penalized and (contrasts := make_contrasts(space, self._objective)):
            recoding, is_base = contrasts
            header_lines.append(
                "Levels are contrasts against their column's base level, which is 0."
            )
        covariance, variances = estimator.compute_covariance(recoding)
        is_active = (abs(recoding) @ ~estimator.active_mask == 0) & ~is_base
        is_unidentified = abs(recoding) @ estimator.unidentified_mask > 0
        covariance[is_active | is_unidentified] = covariance[:, is_active | is_unidentified] = (
            np.nan
        )
        variances[is_active | is_unidentified | is_base] = np.nan
        footer_lines = [
            escape_unprintable(
                f"{reason}, so with no standard error: "
                + format_items([space.names[j] for j in np.flatnonzero(mask)])
            )
            for mask, reason in (
                (is_active, "At a bound or held by L1"),
                (is_unidentified, "Not identified"),
            )
            if mask.any()
        ]
        estimates = NamedVector(space.names, recoding @ weights)
        return Summary(
            estimates,
            variances,
            covariance,
            statistics,
            header_lines,
            footer_lines,
            self._is_penalized,
        )

    def _compute_null_log_likelihood(self, objective: Objective) -> float:
        space, batch, zeros = self._dataset.space, objective.batch, np.zeros(objective.n_weights)
        if not batch.design.intercept:
            return objective.compute_log_likelihood(zeros)
        if batch.offset is None:
            totals = objective.reduce_sum(compute_class_totals, len(space.labels))
            return float(xlogy(totals, totals / totals.sum()).sum())
        unpenalized = Objective(
            batch,
            objective.target,
            zeros,
            space.shift_invariant_shape,
            distributed_data=objective.distributed_data,
        )
        intercept_objective, indices = unpenalized.restrict_to_weights(
            np.arange(len(zeros)) >= space.n_penalized, zeros
        )
        options = SolverOptions(
            StoppingCriterion(1e-12), IterationMonitor(200), lambda: np.random.RandomState(0), False
        )
        return -float(minimize_objective(intercept_objective, zeros[indices], "auto", options).fun)

    def estimate_marginal_effects(self) -> Estimates:
        space = self._dataset.space
        factors = find_factors(space, self._objective)
        effects, variances = compute_marginal_effects(self._covariance_estimator, factors)
        displayed_indices = np.setdiff1d(np.arange(len(effects)), [levels[0] for levels in factors])
        columns, is_binary = (
            [space.attributes.names[j] for j in displayed_indices],
            len(space.labels) == 2,
        )
        # With two classes, the weights are the log-odds of this class.
        event = int(space.reference != 1)
        selection = np.ix_(
            displayed_indices, [event] if is_binary else np.arange(len(space.labels))
        )
        header_lines = self._format_header("Average marginal effects")
        header_lines += [
            escape_unprintable(f"Effects are on the probability of {space.labels[event]!r}.")
        ] * is_binary
        header_lines += ["A level's effect is the change from its column's base level."] * bool(
            factors
        )
        names = Names(columns, None if is_binary else space.labels)
        return Estimates(
            names,
            effects[selection].ravel(),
            variances[selection].ravel(),
            header_lines,
            self._is_penalized,
        )


def _describe_reference_class(space: FeatureSpace) -> list[str]:
    if space.log_odds:
        return [
            escape_unprintable(
                "The weights are log-odds of {1!r} against {0!r}.".format(*space.labels)
            )
        ]
    if space.reference is not None:
        return [
            escape_unprintable(
                f"The weights are log-odds against {space.labels[space.reference]!r}."
            )
        ]
    if space.shift_invariant_shape[0] and space.intercept:
        return ["Differences between classes are log-odds. reference= makes one class the base."]
    return []
