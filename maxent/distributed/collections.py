"""Aligning the partitions of Dask arrays, frames and bags, and building lazy results."""

from collections.abc import Sized
from itertools import chain, pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
from scipy import sparse

from maxent.arrays import compute_offsets
from maxent.distributed.session import FAN_IN
from maxent.errors import require_length
from maxent.runtime.partitions import is_dask_collection


def is_bag(X: object) -> bool:
    return isinstance(X, db.Bag)


def get_partition_lengths(X: Any) -> list[float]:
    """Return the row count of each partition of `X`, or NaN where it is unknown."""
    return list(X.chunks[0]) if isinstance(X, da.Array) else [np.nan] * X.npartitions


def align_partitions(arguments: dict[str, Any]) -> list[Any]:
    """Return a delayed dict of the `arguments` for each partition of "X", or None if it is empty.

    A per-row argument may be in memory, or have different partition boundaries from X.
    """
    partitions = {
        name: _to_delayed_partitions(argument, name)
        for name, argument in arguments.items()
        if is_dask_collection(argument)
    }
    lengths = get_partition_lengths(arguments["X"])
    for name, argument in arguments.items():
        if is_dask_collection(argument):
            sources, argument_lengths = partitions[name], get_partition_lengths(argument)
            if _are_lengths_compatible(argument_lengths, lengths):
                continue
        elif (
            isinstance(argument, Sized)
            and not isinstance(argument, str)
            and getattr(argument, "ndim", True)
        ):
            sources, argument_lengths = [argument], [len(argument)]
        else:
            continue
        lengths, argument_lengths = (
            _resolve_lengths(partitions["X"], lengths),
            _resolve_lengths(sources, argument_lengths),
        )
        require_length(int(sum(argument_lengths)), int(sum(lengths)), name)
        partitions[name] = _repartition_rows(sources, argument_lengths, lengths)
    constants = {name: argument for name, argument in arguments.items() if name not in partitions}
    return [
        dask.delayed(_build_partition_arguments)(constants, list(partitions), *values)
        for values in zip(*partitions.values(), strict=True)
    ]


def _to_delayed_partitions(collection: Any, name: str) -> list[Any]:
    if not hasattr(collection, "to_delayed") or not getattr(collection, "ndim", 1):
        raise ValueError(
            f"{name} is {collection!r:.60}. Expected a Dask array, frame or bag with one entry "
            "per row."
        )
    if isinstance(collection, da.Array):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # Optimizing X and y separately could fuse or shuffle their partitions differently.
    partitions = collection.to_delayed(optimize_graph=False)
    return list(partitions.ravel() if isinstance(partitions, np.ndarray) else partitions)


def _are_lengths_compatible(lengths: list[float], other_lengths: list[float]) -> bool:
    """Return whether the partition counts and all known partition lengths are equal."""
    return len(lengths) == len(other_lengths) and not np.nansum(
        abs(np.subtract(lengths, other_lengths))
    )


def _count_rows(partition: Any) -> int:
    return int(partition.shape[0]) if hasattr(partition, "shape") else len(list(partition))


def _resolve_lengths(partitions: list[Any], lengths: list[Any]) -> list[Any]:
    if not np.isnan(lengths).any():
        return lengths
    return list(dask.compute(*map(dask.delayed(_count_rows), partitions), optimize_graph=False))


def _repartition_rows(
    partitions: list[Any], lengths: list[Any], target_lengths: list[Any]
) -> list[Any]:
    starts, repartitioned = compute_offsets(lengths).tolist(), []
    for start, stop in pairwise(compute_offsets(target_lengths).tolist()):
        first = min(int(np.searchsorted(starts, start, "right")), len(partitions)) - 1
        segments = [
            (partitions[i], slice(max(start - starts[i], 0), stop - starts[i]))
            for i in range(first, max(int(np.searchsorted(starts, stop)), first + 1))
        ]
        if is_dask_collection(partitions[0]):
            repartitioned.append(
                dask.delayed(_concatenate_rows)(
                    [dask.delayed(_slice_rows)(*segment) for segment in segments]
                )
            )
        else:
            repartitioned.append(dask.delayed(_slice_rows(*segments[0]), traverse=False))
    return repartitioned


def _slice_rows(partition: Any, rows: slice) -> Any:
    return (
        partition.iloc[rows]
        if hasattr(partition, "iloc")
        else _materialize_partition(partition)[rows]
    )


def _concatenate_rows(segments: list[Any]) -> Any:
    if isinstance(segments[0], pd.DataFrame | pd.Series):
        return pd.concat(segments)
    return (
        np.concatenate(segments) if isinstance(segments[0], np.ndarray) else list(chain(*segments))
    )


def _build_partition_arguments(
    constants: dict[str, Any], names: list[str], *partitions: Any
) -> dict[str, Any] | None:
    values = {
        name: _materialize_partition(partition)
        for name, partition in zip(names, partitions, strict=True)
    }
    if not any(map(_count_rows, values.values())):
        return None
    partition = constants | values
    if column_count := sum(name.startswith("groups[") for name in partition):
        partition["groups"] = [partition.pop(f"groups[{index}]") for index in range(column_count)]
    return partition


def _materialize_partition(partition: Any) -> Any:
    if hasattr(partition, "tocsr") and not sparse.issparse(partition):  # A pydata/sparse array.
        return partition.tocsr()
    return partition if isinstance(partition, Sized) else list(partition)


def build_lazy_bag(partitions: list[Any]) -> Any:
    return db.from_delayed(partitions)


def build_lazy_array(partitions: list[Any], lengths: list[float], meta: Any) -> Any:
    """Concatenate delayed arrays that have the dtype and row shape of the empty array `meta`."""
    chunks = [
        da.from_delayed(partition, (length, *meta.shape[1:]), meta=meta)
        for partition, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(chunks)


class IdentifierSets(NamedTuple):
    """The `distinct` values of an argument, and the subset `shared` by several partitions."""

    distinct: Any
    shared: Any


def count_identifiers(partitions: list[Any]) -> Any:
    """Reduce each partition's distinct values, or None, to a delayed ``(n_distinct, shared)``."""
    level = [dask.delayed(_build_identifier_sets)(partition) for partition in partitions]
    while len(level) > 1:
        level = [
            dask.delayed(_merge_identifier_sets)(*level[i : i + FAN_IN])
            for i in range(0, len(level), FAN_IN)
        ]
    return dask.delayed(_summarize_identifier_sets)(level[0])


def _build_identifier_sets(values: Any) -> IdentifierSets | None:
    if values is None:
        return None
    return IdentifierSets(index := pd.Index(values, tupleize_cols=False), index[:0])


def _merge_identifier_sets(*identifier_sets: IdentifierSets | None) -> IdentifierSets | None:
    if not (nonempty := [sets for sets in identifier_sets if sets]):
        return None
    identifiers = nonempty[0].distinct.append([sets.distinct for sets in nonempty[1:]])
    is_duplicate = identifiers.duplicated()
    shared = identifiers[is_duplicate].append([sets.shared for sets in nonempty]).unique()
    return IdentifierSets(identifiers[~is_duplicate], shared)


def _summarize_identifier_sets(identifier_sets: IdentifierSets | None) -> tuple[int, Any]:
    return (
        (len(identifier_sets.distinct), identifier_sets.shared)
        if identifier_sets
        else (0, pd.Index([]))
    )
