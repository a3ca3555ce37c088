"""Running an estimator's public methods on Dask collections."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import dask
import numpy as np
import pandas as pd

from maxent.distributed import collections, distributed_encoding
from maxent.distributed.choice_encoding import build_choice_sets
from maxent.distributed.distributed_encoding import PartitionArguments, unpack_arguments
from maxent.distributed.protocols import EAGER_METHODS, LAZY_METHODS
from maxent.distributed.session import DaskPartitions, Session
from maxent.distributed.tasks import enter_partition, get_partition_index
from maxent.encoding.alignment import IndexDifferences, compare_partition_indexes
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.groups import is_column_list
from maxent.encoding.labels import preserve_class_order
from maxent.errors import format_items
from maxent.objective.cost_model import ProblemSize
from maxent.objective.objective import DistributedData, Objective
from maxent.objective.targets import Counts, PartialLabels
from maxent.runtime.memory import require_memory
from maxent.runtime.partitions import add_results
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import serial_blas, use_thread_pool
from maxent.statistics.reporting import Clusters, StatisticalInference, check_weight_count
from maxent.statistics.weighting import WeightedLoss, encode_observations, get_weighted_loss


def call_distributed(model: Any, method: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Return the result of `method` for the keyword `arguments`, whose X is a Dask collection."""
    takes_bags = model._input_kind in ("objects", "sequences")
    X = arguments["X"]
    if not (collections.is_bag(X) if takes_bags else getattr(X, "ndim", 0) == 2):
        expected = "a bag, such as X.to_bag()" if takes_bags else "a 2-dimensional array or a frame"
        received = f"{getattr(X, 'ndim', 1)}-dimensional Dask {type(X).__name__}"
        raise ValueError(f"X is a {received}. On Dask, {type(model).__name__} takes {expected}.")
    if (method_name := method.__name__) == "fit":
        model._check_solver_and_penalties()
    else:
        model._require_fitted()
    if method_name in EAGER_METHODS and arguments.get("y") is None:
        raise ValueError(f"{method_name} requires y to be passed, but the target y is None.")
    if is_column_list(arguments.get("groups"), getattr(X, "columns", ()), None):
        columns = arguments.pop("groups")  # Each is partitioned like any other argument.
        arguments |= {f"groups[{index}]": column for index, column in enumerate(columns)}
    partitions = collections.align_partitions(arguments)
    has_indexes = sum(map(_has_index, arguments.values())) > 1
    if method_name in LAZY_METHODS:
        return _build_lazy_predictions(
            model, method_name, partitions, collections.get_partition_lengths(X), has_indexes
        )
    with Session() as session, use_thread_pool(model.n_jobs), serial_blas:
        persisted = session.persist_partitions(partitions)
        if has_indexes or takes_bags:  # The items of a bag may be frames.
            persisted.reduce_sum(compare_partition_indexes).require_aligned()
        if model._input_kind == "choice_sets":
            _require_unsplit_sets(
                collections.count_identifiers(persisted.map_delayed(_get_set_ids)).compute()
            )
        if method_name == "fit":
            return _fit_distributed(model, persisted)
        if method_name == "summary":
            return _compute_summary(model, persisted, arguments)
        total = persisted.reduce_sum(_evaluate_partition, _copy_for_workers(model), method_name)
        return model._compute_accuracy(*total) if method_name == "score" else total


def _has_index(argument: object) -> bool:
    """Return whether `argument` is a pandas or Dask frame or Series."""
    return hasattr(type(argument), "loc")


def _copy_for_workers(model: Any, fitted: bool = True) -> Any:
    """Return a copy of `model` without the state that only the client uses."""
    worker_model = copy.copy(model) if fitted else type(model)(**model.get_params(deep=False))
    vars(worker_model).update(
        callback=None, verbose=False, n_jobs=1, random_state=None, _is_worker_copy=True
    )
    worker_model._requires_offset = False  # The client has already validated the offset.
    return worker_model


def _evaluate_partition(partition: PartitionArguments, model: Any, method_name: str) -> Any:
    model_arguments = unpack_arguments(model, partition)
    if method_name == "score":
        return model._count_correct_predictions(*model_arguments)
    return model._encode_in_fitted_space(*model_arguments).compute_log_likelihood(model._weights)


def _fit_distributed(model: Any, persisted: DaskPartitions) -> Any:
    start_time = time.perf_counter()
    with ProgressBar(model.verbose) as progress:
        progress.report_fit_start()
        order_classes = partial(preserve_class_order, model)
        data = _build_distributed_dataset(
            *distributed_encoding.encode_partitions(
                _copy_for_workers(model, fitted=False), persisted, order_classes
            )
        )
        return model._fit_encoded(
            data, model._get_warm_start_weights(data.space), progress, start_time
        )


def _build_distributed_dataset(space: FeatureSpace, losses: DaskPartitions) -> EncodedDataset:
    """Return a dataset without local rows, backed by `losses`: one `Objective` per partition."""
    partitions = losses.map_partitions(_copy_objective)
    size, template = partitions.reduce_sum(_extract_metadata, add=_merge_metadata)
    partitions = partitions.wait_until_computed()
    distributed_data = DistributedData(
        partitions, size._replace(round_trip_cost=partitions.round_trip_cost)
    )
    return EncodedDataset(
        space,
        template.batch,
        template.target.weights,
        template.target,
        distributed_data=distributed_data,
    )


def _copy_objective(objective: Objective) -> Objective:
    """Return a shallow copy, so that caches are not spilled to disk with the partition."""
    l2 = np.broadcast_to(0.0, objective.n_weights)
    return replace(objective, batch=replace(objective.batch), l2=l2)


def _extract_metadata(objective: Objective) -> tuple[ProblemSize, Objective]:
    batch, positions = objective.batch.take(no_rows := np.empty(0, np.intp))
    return objective.size, Objective(batch, objective.target.take(no_rows, positions), np.empty(0))


def _merge_metadata(
    first: tuple[ProblemSize, Objective], second: tuple[ProblemSize, Objective]
) -> tuple[ProblemSize, Objective]:
    """Sum the sizes and keep the more general target type, which the solver must support."""
    most_general = second if isinstance(second[1].target, Counts | PartialLabels) else first
    return add_results(first[0], second[0]), most_general[1]


def _compute_summary(model: Any, persisted: DaskPartitions, arguments: dict[str, Any]) -> Any:
    check_weight_count(n_weights := len(model._space.names), "standard errors are given for")
    worker_model, clusters, space, dropped_count = _copy_for_workers(model), None, model._space, 0
    if space.schema and space.schema.drops_incomplete:
        dropped_count = persisted.reduce_sum(
            distributed_encoding.count_dropped, worker_model, space
        )
    if arguments.get("clusters") is None:
        encoded = persisted.map_and_persist(_encode_partition, worker_model)
    else:
        encoded = persisted.map_and_persist(_encode_clustered_partition, worker_model)
        n_clusters, shared_ids = collections.count_identifiers(
            encoded.map_delayed(_get_cluster_ids)
        ).compute()
        description = f"{len(shared_ids):,} clusters that span several partitions"
        require_memory(
            24 * len(shared_ids) * n_weights, description, "Partition the data by cluster."
        )
        encoded = encoded.map_and_persist(_recode_clusters, shared_ids)
        clusters = Clusters(n_clusters, None, len(shared_ids))
    data = _build_distributed_dataset(space, encoded.map_partitions(_get_loss))._replace(
        dropped_count=dropped_count
    )
    options = arguments.get("covariance", "observed"), arguments.get("weight_type", "auto")
    return StatisticalInference(
        model, data, encoded.wait_until_computed(), *options, clusters
    ).build_summary(get_partition_index)


def _get_loss(weighted_loss: WeightedLoss) -> Objective:
    return weighted_loss.loss


def _encode_partition(partition: PartitionArguments, model: Any) -> WeightedLoss:
    return get_weighted_loss(model, encode_observations(model, *unpack_arguments(model, partition)))


def _encode_clustered_partition(
    partition: PartitionArguments, model: Any
) -> tuple[WeightedLoss, Any]:
    """Return the loss with partition-local cluster codes, and the cluster ID of each code."""
    data = encode_observations(model, *(model_arguments := unpack_arguments(model, partition)))
    loss, sample_weight = get_weighted_loss(model, data)
    codes, distinct_ids = model._encode_clusters(
        model_arguments[0], partition["clusters"], loss.target.weights == 0
    )
    weighted_loss = WeightedLoss(replace(loss, cluster_ids=codes), sample_weight)
    return weighted_loss, pd.Index(distinct_ids, tupleize_cols=False)


def _get_cluster_ids(clustered: tuple[WeightedLoss, Any]) -> Any:
    (objective, _), distinct_ids = clustered
    assert objective.cluster_ids is not None
    return distinct_ids[np.unique(objective.cluster_ids[objective.target.weights > 0])]


def _recode_clusters(clustered: tuple[WeightedLoss, Any], shared_ids: Any) -> WeightedLoss:
    """Assign the lowest codes to `shared_ids`, so that those codes agree across partitions."""
    (objective, sample_weight), distinct_ids = clustered
    codes = shared_ids.get_indexer(distinct_ids)
    codes = np.where(codes < 0, len(shared_ids) + np.arange(len(codes)), codes)
    return WeightedLoss(replace(objective, cluster_ids=codes[objective.cluster_ids]), sample_weight)


def _get_set_ids(partition: PartitionArguments | None) -> Any:
    return partition and build_choice_sets(partition).set_ids


def _require_unsplit_sets(identifier_counts: tuple[int, Any]) -> None:
    if len(shared_ids := identifier_counts[1]):
        raise ValueError(
            f"The rows of the choice sets {format_items(shared_ids.tolist())} are in more than one "
            'partition. Expected one partition per set: use X.shuffle(on="group") or repartition '
            "at set boundaries. If they are different sets, assign them distinct values in groups."
        )


def _build_lazy_predictions(
    model: Any, method_name: str, partitions: list[Any], lengths: list[float], has_indexes: bool
) -> Any:
    checks = []
    if has_indexes:
        differences = [
            dask.delayed(_run_in_partition)(i, _compare_indexes, partition)
            for i, partition in enumerate(partitions)
        ]
        checks.append(dask.delayed(_require_aligned)(differences))
    if model._input_kind == "choice_sets":
        ids = [
            dask.delayed(_run_in_partition)(i, _get_set_ids, partition)
            for i, partition in enumerate(partitions)
        ]
        checks.append(dask.delayed(_require_unsplit_sets)(collections.count_identifiers(ids)))
    meta = model._create_empty_predictions(method_name)
    worker_model = dask.delayed(_copy_for_workers(model), traverse=False)
    results = [
        dask.delayed(_run_in_partition)(
            i, _predict_partition, partition, worker_model, method_name, meta, *checks
        )
        for i, partition in enumerate(partitions)
    ]
    if meta is None:
        return collections.build_lazy_bag(results)
    return collections.build_lazy_array(results, lengths, meta)


def _compare_indexes(partition: PartitionArguments | None) -> IndexDifferences:
    return compare_partition_indexes(partition or {})


def _require_aligned(differences: list[IndexDifferences]) -> None:
    reduce(add_results, differences).require_aligned()


def _run_in_partition(partition_index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with enter_partition(partition_index):
        return function(*arguments)


def _predict_partition(
    partition: PartitionArguments | None, model: Any, method_name: str, meta: Any, *checks: None
) -> Any:
    """Predict for one partition. `checks` makes this task depend on the validation tasks."""
    if partition is None:
        return [] if meta is None else meta
    result = getattr(model, method_name)(**partition)
    if meta is not None:
        return result
    return result.tolist() if getattr(result, "ndim", 0) == 1 else list(result)
