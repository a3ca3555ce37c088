"""The `Graph` input type, and encoding of a graph model's arguments as an `EncodedDataset`."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from maxent.arrays import FloatArray, IntArray, compute_offsets
from maxent.design.factor import ChainDesign
from maxent.encoding.chain_space import ChainSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.labels import build_class_array, preserve_class_order
from maxent.encoding.sequences import (
    SequenceArguments,
    build_labeled_dataset,
    check_feature_compatibility,
    iterate_inputs,
    parse_sequence_weights,
    read_inputs,
    require_valid_class_count,
)
from maxent.encoding.token_labels import TokenLabels
from maxent.encoding.validation import as_sample_weights
from maxent.features.sequences import EDGES, NODES, SequenceReader
from maxent.features.snapshots import is_materialized, materialize_items
from maxent.features.sparsity_pattern import ObservedColumns, PairCounts, SparsityPattern
from maxent.runtime.memory import require_memory
from maxent.runtime.progress import ProgressBar
from maxent.structures.graph.elimination import (
    LOOPY,
    MAX_CLIQUE_ENTRIES,
    MAX_GRAPH_ENTRIES,
    Topology,
)
from maxent.structures.graph.structure import GraphMRF

_NO_EDGES = np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Graph:
    """An input of a `GraphCRF`.

    Parameters
    ----------
    nodes : sequence of feature values, or an array with a row for each node
    edges : sequence of pairs of indices into `nodes`, or an array of shape (n_edges, 2)
    edge_features : sequence of feature values, one for each edge; or None
    """

    nodes: Any
    edges: Any
    edge_features: Any = None


class _EdgeReader:
    """Collects the edges of graphs, and their features, while their nodes are being read."""

    def __init__(self, space: ChainSpace | None, streamed: bool) -> None:
        self.reader = SequenceReader(
            None,
            [space.features[EDGES]] if space else None,
            location_format="X[{}].edge_features[{}]",
            streamed=streamed,
        )
        self.edge_arrays: list[IntArray] = []

    def iterate_node_lists(self, X: Any, skipped: set[int]) -> Iterator[Any]:
        for i, graph in enumerate(iterate_inputs([X] if isinstance(X, Graph) else X, "X")):
            if not isinstance(graph, Graph) or isinstance(X, Graph):
                raise ValueError(
                    f"X[{i}] is {graph!r:.60}. X is a list of Graph(nodes, edges): for a single "
                    "one, give [graph]."
                )
            self.edge_arrays.append(
                ends := _NO_EDGES if i in skipped else _as_edge_array(graph.edges, i)
            )
            features = None if i in skipped else graph.edge_features
            if isinstance(features, Mapping | Set | str):
                raise ValueError(
                    f"X[{i}].edge_features is {features!r:.60}. Give a list, in the order of the "
                    "edges."
                )
            n_given = self.reader.add_sequence([None] * len(ends) if features is None else features)
            if n_given != len(ends):
                raise ValueError(
                    f"X[{i}] has {len(ends)} edges, but {n_given} edge_features. Give one for each "
                    "edge."
                )
            yield graph.nodes

    def concatenate_edges(self, starts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the edge offsets of the graphs, and the endpoints of all edges."""
        edge_starts = compute_offsets(list(map(len, self.edge_arrays)))
        ends = np.concatenate([_NO_EDGES, *self.edge_arrays])
        sizes = np.repeat(np.diff(starts), np.diff(edge_starts))
        out_of_range = np.maximum(*ends.view(np.uint64).T) >= sizes.view(np.uint64)  # Or negative.
        for edge in np.flatnonzero(out_of_range | (ends[:, 0] == ends[:, 1]))[:1]:
            i = edge_starts.searchsorted(edge, side="right") - 1
            cause = (
                f"but the graph has {sizes[edge]} nodes, indexed from 0"
                if out_of_range[edge]
                else "which joins a node to itself"
            )
            raise ValueError(
                f"X[{i}].edges[{edge - edge_starts[i]}] is {tuple(ends[edge].tolist())}, "
                f"{cause}. Correct or drop it."
            )
        return edge_starts, ends


def _as_edge_array(edges: Any, i: int) -> IntArray:
    with suppress(TypeError, ValueError):
        pairs = edges if isinstance(edges, np.ndarray) else np.array(materialize_items(edges))
        if not len(pairs):
            return _NO_EDGES
        if pairs.shape[1:] == (2,) and pairs.dtype.kind in "iu":
            return pairs.astype(np.int64)  # A copy, since a generator may refill `edges`.
    raise ValueError(f"X[{i}].edges is {edges!r:.60}. Give a pair of integers for each edge.")


def encode_graphs(
    arguments: SequenceArguments, settings: Any, space: ChainSpace | None, progress: ProgressBar
) -> EncodedDataset:
    """Encode `arguments` in a `space`, or in one that is learned under a model's `settings`."""
    sample_weights, skipped = parse_sequence_weights(arguments.sample_weight)
    streamed = not is_materialized(arguments.X)
    nodes = SequenceReader(
        None,
        space.features if space else None,
        location_format="X[{}].nodes[{}]",
        streamed=streamed,
    )
    edges = _EdgeReader(space, streamed)
    label_reader = read_inputs(
        arguments._replace(X=edges.iterate_node_lists(arguments.X, skipped)),
        skipped,
        nodes,
        progress,
    )
    starts = nodes.finish_reading()
    edge_starts, ends = edges.concatenate_edges(starts)
    edges.reader.finish_reading()
    readers = {NODES: nodes.readers[NODES], EDGES: edges.reader.readers[NODES]}
    entries = {kind: reader.build_entries() for kind, reader in readers.items()}
    weights = as_sample_weights(sample_weights, len(starts) - 1)

    if space:
        labels = (
            label_reader.build_token_labels(starts, space.label_indices) if label_reader else None
        )
        coded = {kind: (reader.value_types, entries[kind]) for kind, reader in readers.items()}
        check_feature_compatibility(space, coded, len(weights))
    else:
        assert label_reader
        require_valid_class_count(
            classes := preserve_class_order(settings, label_reader.get_classes())
        )
        labels = label_reader.build_token_labels(
            starts, {label: code for code, label in enumerate(classes)}
        )
        observed_labels = _collect_observed_labels(labels, weights, edge_starts, ends, settings)
        features = []
        for kind, reader in readers.items():
            pair_counts = PairCounts.from_entries(
                reader.interner, reader.value_types, entries[kind], observed_labels[kind]
            )
            features.append(pair_counts.build_pattern(settings.min_count))
            features[kind].remap_codes(entries[kind], reader.interner)
        space = build_graph_space(
            classes, [*features, SparsityPattern.create_full([], 1)], settings.symmetric
        )
    design = space.build_chain_design(starts, edge_starts, entries)
    require_memory(
        40 * _estimate_max_inference_size(design),
        "The largest graph",
        "Use fewer labels, or split it into smaller graphs.",
    )
    topology = _build_topology(starts, edge_starts, ends, len(space.labels), settings.inference)
    structure = GraphMRF(topology, len(space.labels), len(design.matrices) > 1, space.symmetric)
    return build_labeled_dataset(space, design, structure, weights, labels, arguments, skipped)


def build_graph_space(
    classes: list[Any], features: list[SparsityPattern], symmetric: bool
) -> ChainSpace:
    transition_mask = np.zeros((len(classes) + 1,) * 2)
    return ChainSpace.from_patterns(
        build_class_array(classes),
        features,
        boundaries=False,
        transition_mask=transition_mask,
        constraints=None,
        symmetric=bool(symmetric),
    )


def _estimate_max_inference_size(design: ChainDesign) -> float:
    """Estimate the peak element count of inference on one graph. A graph is never split."""
    n_nodes, n_edges = (
        np.diff(offsets).max(initial=0) for offsets in (design.starts, design.edge_starts)
    )
    return float(
        n_nodes * design.n_labels + n_edges * design.n_labels**2 * len(design.matrices) / 4
    )


def _collect_observed_labels(
    labels: TokenLabels, weights: FloatArray, edge_starts: IntArray, ends: IntArray, settings: Any
) -> list[ObservedColumns]:
    """Return the observed labels of the nodes and the observed label pairs of the edges."""
    K, n_edges = labels.class_masks.shape[1], np.diff(edge_starts)
    pair_codes, pair_masks = labels.encode_label_pairs(
        ends + np.repeat(labels.starts[:-1], n_edges)[:, None]
    )
    all_pairs = settings.pairs == "all"
    tables = pair_masks.reshape(-1, K, K) | all_pairs
    tables = np.triu(tables | tables.swapaxes(1, 2)) if settings.symmetric else tables
    return [
        ObservedColumns(
            np.repeat(weights, np.diff(labels.starts)),
            labels.codes,
            labels.class_masks | all_pairs,
        ),
        ObservedColumns(np.repeat(weights, n_edges), pair_codes, tables.reshape(-1, K * K)),
    ]


def _build_topology(
    starts: IntArray, edge_starts: IntArray, ends: IntArray, n_labels: int, inference: str
) -> Topology:
    topology = Topology.from_edges(starts, edge_starts, ends, n_labels, exact=inference != "loopy")
    for i in np.flatnonzero((topology.inference_methods == LOOPY) & (inference == "exact"))[:1]:
        raise ValueError(
            f"Exact inference on X[{i}] would need "
            f"a table of over {MAX_CLIQUE_ENTRIES:,} numbers, or "
            f'over {MAX_GRAPH_ENTRIES:,} in all. Use inference="auto", or fewer edges or labels.'
        )
    return topology
