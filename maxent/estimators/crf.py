"""The linear-chain conditional random field."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.chain_space import END, START, TRANSITION, ChainSpace
from maxent.encoding.constraints import (
    AllowedTransitions,
    build_transition_mask,
    check_constraints,
    resolve_constraints_from_weights,
)
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import build_class_array
from maxent.encoding.sequences import SequenceArguments, encode_sequences
from maxent.encoding.validation import require_parameter, validate_named_weights
from maxent.estimators.base_crf import BaseCRF, parse_weight_names
from maxent.estimators.feature_functions import (
    FeatureFunctionModel,
    name_conjunctions,
    require_function_results,
    require_label_dependence,
)
from maxent.estimators.method_wrappers import enable_dask
from maxent.estimators.training import State
from maxent.features.functions import FeatureFunctions
from maxent.features.sequences import EDGES, JOINT, NODES, SequenceReader
from maxent.prediction.tagger import Tagger
from maxent.runtime.progress import ProgressBar
from maxent.serialization.archive import require_valid
from maxent.serialization.feature_spaces import DocumentNode
from maxent.tags import SCHEMES


@enable_dask
class CRF(FeatureFunctionModel, BaseCRF):
    """A linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001).

    See `LogLinearModel` for the objective and the fitted attributes. `X` is any iterable of
    sequences, and is iterated once. `y` has a list of labels for each sequence, where None is an
    unknown label and a set lists the allowed labels. `known` has the same format, and gives labels
    to condition on. `offset` has an array (n_tokens, n_classes) for each sequence.

    Parameters
    ----------
    features : callable, Template, list, mapping or None
        ``per_label(g)`` and ``per_transition(g)`` with ``g(x, t)``, a `Template`, and functions
        ``f(x, t, previous, label)``. With None, each token is itself a feature value.
    pairs : {"seen", "all"}
        ``"seen"`` gives a feature a weight only for the labels of the tokens where it is nonzero.
        ``"all"`` gives it a weight for every label.
    min_count : number, default 1
        If greater than 1, a feature must be nonzero at this many tokens to get a weight.
    boundaries : bool, default True
        Whether the model has start and end weights for the first and the last label.
    constraints : "auto", None, "BIO", "BIOES", "BILOU" or callable
        The allowed transitions. ``"auto"`` selects the tagging scheme that all of `y` satisfies, if
        any. A callable is ``allowed(previous, label)``, where `previous` is None at the start.
    tol : float, default 1e-4
    l1, l2, prior_mean, bounds, solver, max_iter, warm_start, callback, n_jobs, verbose
        See `MaxEnt`, which also describes `random_state`.

    Attributes
    ----------
    transitions_ : array of shape (n_classes, n_classes)
        The weights ``("transition", previous, label)``, with a row for each previous label.
    constraints_ : str, callable or None
        The constraints in use.

    Examples
    --------
    >>> X = [[{"word": "new"}, {"word": "york"}], [{"word": "in"}]]
    >>> model = CRF().fit(X, [["B-LOC", "I-LOC"], ["O"]])
    >>> model.predict([[{"word": "in"}, {"word": "new"}, {"word": "york"}]]), model.constraints_
    ([['O', 'B-LOC', 'I-LOC']], 'BIO')
    """

    _input_kind = "sequences"
    _file_formats: ClassVar[tuple[str, ...]] = "conll", "conllu"

    def __init__(
        self,
        features: Any = None,
        *,
        pairs: str = "seen",
        min_count: float = 1,
        boundaries: bool = True,
        constraints: Any = "auto",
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
        self.features = features
        self.pairs = pairs
        self.min_count = min_count
        self.boundaries = boundaries
        self.constraints = constraints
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
        cls,
        weights: Mapping[Any, float],
        classes: Any = None,
        features: Any = None,
        **settings: Any,
    ) -> Self:
        """Return a fitted model with the given `weights`. Omitted weights are zero.

        The order of `classes` is preserved. It defaults to the sorted labels in the weight names.
        ``constraints="auto"`` selects the tagging scheme that the classes match, unless a
        transition that the scheme forbids has a nonzero weight.

        >>> weights = {("rain", "wet"): 2.0, ("transition", "wet", "wet"): 1.0}
        >>> CRF.from_weights(weights, ["dry", "wet"]).predict([["rain", "cloud"]])
        [['wet', 'wet']]
        """
        # HMM has no `features` parameter.
        settings |= {} if features is None else {"features": features}
        weights = name_conjunctions(weights, features, (START, END, TRANSITION))
        model, named_weights = cls(**settings), validate_named_weights(weights, most_labels=2)
        model._check_parameters()
        functions = None if features is None else FeatureFunctions.from_features(features)
        kinds, reserved = (
            SequenceReader(functions, None).readers,
            (START, END) * bool(model.boundaries),
        )
        labels, sections = parse_weight_names(
            named_weights, classes, kinds, reserved, symmetric=False
        )
        constraints = resolve_constraints_from_weights(model.constraints, labels, named_weights)
        space = ChainSpace.from_patterns(
            build_class_array(labels),
            sections,
            boundaries=bool(model.boundaries),
            transition_mask=build_transition_mask(constraints, labels),
            constraints=constraints,
        )
        return model._set_named_weights(space, named_weights)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_boolean = isinstance(self.boundaries, Integral | np.bool_)
        require_parameter("boundaries", self.boundaries, is_boolean, "True or False")
        check_constraints(self.constraints)

    def _check_fit_data(self, data: EncodedDataset) -> None:
        space = data.space
        assert isinstance(space, ChainSpace)
        require_function_results(pattern.value_types for pattern in space.features)
        joint = space.features[JOINT]
        has_only_joint = len(joint) and not len(space.features[NODES]) + len(space.features[EDGES])
        if has_only_joint and len(space.labels) > 1:
            require_label_dependence(joint.attributes, joint.value_types)

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        assert isinstance(space, ChainSpace)
        self.constraints_ = space.constraints
        return super()._set_fitted_state(space, weights, value)

    def _prepare_fold_inputs(self, X: Any, groups: Any, alternatives: Any) -> tuple[Any, Any]:
        return list(X) if isinstance(X, np.ndarray) else X, groups

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        assert isinstance(space, ChainSpace)
        require_valid(
            not space.symmetric, "its feature space is symmetric, but a CRF's is directed"
        )
        allowed = AllowedTransitions.from_transition_mask(space.transition_mask, space.labels)
        self.constraints = allowed if self.constraints == "steps" else self.constraints
        self._check_parameters()
        if (constraints := document["constraints"]) == "steps":
            constraints = allowed
        else:
            require_valid(
                constraints is None or constraints in SCHEMES,
                f"its constraints are {constraints!r:.60}, but must be None or a tagging scheme",
            )
            expected_mask = build_transition_mask(constraints, space.labels)
            require_valid(
                np.array_equal(expected_mask, space.transition_mask),
                "its constraints do not match its transition mask",
            )
        super()._import_state(document, replace(space, constraints=constraints), weights)

    def _encode_arguments(
        self, arguments: SequenceArguments, space: ChainSpace | None, progress: ProgressBar
    ) -> EncodedDataset:
        return encode_sequences(arguments, self, space, progress)

    @cached_property
    def _tagger(self) -> Tagger:
        space = self._prediction_state[0]
        assert isinstance(space, ChainSpace)
        return Tagger(space, self._packed_weights)

    def predict(self, X: Any, offset: Any = None, known: Any = None) -> list[list[Any]]:
        """Return the most probable labels of each sequence, conditioned on any `known` labels."""
        use_tagger = offset is None and known is None
        tags = (
            self._tagger.tag_sequences(X, self._get_features(), self.n_jobs) if use_tagger else None
        )
        return tags or super().predict(X, offset, known)
