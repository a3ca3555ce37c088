"""The conditional random field on an arbitrary graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.chain_space import ChainSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.graphs import build_graph_space, encode_graphs
from maxent.encoding.sequences import SequenceArguments
from maxent.encoding.validation import require_parameter, validate_named_weights
from maxent.estimators.base_crf import BaseCRF, parse_weight_names
from maxent.estimators.training import State
from maxent.features.sequences import EDGES, JOINT, NODES
from maxent.objective.targets import PartialLabels, StructuredLabels
from maxent.runtime.progress import ProgressBar
from maxent.serialization.archive import require_valid
from maxent.serialization.feature_spaces import DocumentNode
from maxent.structures.graph.pseudo_likelihood import PseudoLikelihood
from maxent.structures.graph.structure import GraphMRF


class GraphCRF(BaseCRF):
    """A conditional random field over the node labels of a `Graph`.

    Its weights and methods are those of `CRF`. An edge ``(a, b)`` uses the weights
    ``("transition", label of a, label of b)`` and ``(feature, label of a, label of b)``.

    Parameters
    ----------
    symmetric : bool, default False
        Whether both orders of a label pair share one weight.
    inference : {"auto", "exact", "loopy"}
        ``"auto"`` is exact for each graph whose tables are small enough. For the others it fits the
        pseudo-likelihood and predicts by loopy belief propagation, and ``report_.exact`` is False.
    pairs, min_count, l1, l2, prior_mean, bounds, solver, tol, max_iter, warm_start, callback
        See `CRF`, which also describes `n_jobs`, `verbose` and `random_state`.

    Examples
    --------
    >>> from maxent import Graph
    >>> ring = [(0, 1), (1, 2), (2, 0)]
    >>> X = [Graph([word, None, None], ring) for word in ("rain", "sun")]
    >>> model = GraphCRF(symmetric=True).fit(X, [["wet"] * 3, ["dry"] * 3])
    >>> model.predict([Graph([None, "rain"], [(0, 1)])]), model.report_.exact
    ([['wet', 'wet']], True)
    """

    def __init__(
        self,
        *,
        symmetric: bool = False,
        inference: str = "auto",
        pairs: str = "seen",
        min_count: float = 1,
        l1: Any = 0.0,
        l2: Any = 1.0,
        prior_mean: Any = 0.0,
        bounds: Any = None,
        solver: Any = "auto",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        warm_start: bool = False,
        callback: Callable[[State], object] | None = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.symmetric = symmetric
        self.inference = inference
        self.pairs = pairs
        self.min_count = min_count
        self.l1 = l1
        self.l2 = l2
        self.prior_mean = prior_mean
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.callback = callback
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_weights(
        cls, weights: Mapping[Any, float], classes: Any = None, **settings: Any
    ) -> Self:
        """Return a fitted model with the given `weights`. Omitted weights are zero.

        The order of `classes` is preserved. It defaults to the sorted labels in the weight names.
        """
        model, named_weights = cls(**settings), validate_named_weights(weights, most_labels=2)
        model._check_parameters()
        if model.symmetric:
            named_weights = _merge_symmetric_weights(named_weights)
        labels, sections = parse_weight_names(
            named_weights, classes, (NODES, EDGES), (), model.symmetric
        )
        return model._set_named_weights(
            build_graph_space(labels, sections, model.symmetric), named_weights
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_boolean = isinstance(self.symmetric, bool | np.bool_)
        require_parameter("symmetric", self.symmetric, is_boolean, "True or False")
        is_valid = isinstance(self.inference, str) and self.inference in ("auto", "exact", "loopy")
        require_parameter("inference", self.inference, is_valid, '"auto", "exact" or "loopy"')

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        assert isinstance(space, ChainSpace)
        self._check_parameters()
        is_chain = space.boundaries or space.transition_mask.any() or len(space.features[JOINT])
        require_valid(
            not is_chain,
            "it has boundary weights, constraints or joint features, which GraphCRF lacks",
        )
        super()._import_state(document, space, weights)

    def _encode_arguments(
        self, arguments: SequenceArguments, space: ChainSpace | None, progress: ProgressBar
    ) -> EncodedDataset:
        self._check_parameters()  # `inference` may change after a fit.
        return encode_graphs(arguments, self, space, progress)

    def _apply_training_structure(self, data: EncodedDataset) -> EncodedDataset:
        graphs, target = data.batch.structure, data.require_target()
        assert isinstance(graphs, GraphMRF)
        if graphs.is_exact:
            return data
        if isinstance(target, PartialLabels):
            allowed = target.allowed.reshape(-1, graphs.n_labels)
            observed = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), -1)
        else:
            assert isinstance(target, StructuredLabels)
            observed = target.outcomes
        pseudo_likelihood = PseudoLikelihood(
            graphs.topology,
            graphs.n_labels,
            graphs.has_edge_scores,
            graphs.is_symmetric,
            observed.astype(np.int32),
        )
        if not pseudo_likelihood.is_included[observed >= 0].any():
            raise ValueError(
                "The pseudo-likelihood requires a labeled node whose neighbors are all labeled, "
                "but y has none. Label contiguous regions, or use graphs that are small enough for "
                "exact inference."
            )
        return data._replace(batch=replace(data.batch, structure=pseudo_likelihood))


def _merge_symmetric_weights(named_weights: dict[Any, float]) -> dict[Any, float]:
    """Keep the first of two weights whose names differ only in the order of an edge's labels."""
    merged: dict[Any, float] = {}
    for name, weight in named_weights.items():
        is_edge_weight = isinstance(name, tuple) and len(name) == 3
        if not is_edge_weight or (reversed_name := (name[0], name[2], name[1])) not in merged:
            merged[name] = weight
        elif merged[reversed_name] != weight:
            raise ValueError(
                f"weights has different values for {reversed_name!r} and {name!r}, but with "
                "symmetric=True they are one weight. Pass equal values, or only one of them."
            )
    return merged
