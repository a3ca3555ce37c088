"""Saving and loading of fitted models."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from os import PathLike
from typing import Any, ClassVar, Protocol

import numpy as np

import maxent
from maxent.arrays import FloatArray
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import build_class_array
from maxent.errors import ModelFileError, format_items
from maxent.features.functions import (
    FeatureFunctions,
    PerLabel,
    PerTransition,
    get_feature_name,
    get_named_features,
)
from maxent.serialization import feature_spaces
from maxent.serialization.archive import (
    check_type,
    open_archive,
    require_valid,
    write_archive,
)
from maxent.serialization.feature_spaces import DocumentNode, SpaceKind
from maxent.serialization.fingerprints import compute_fingerprint, find_changed_components
from maxent.serialization.registry import find_stored_name, get_estimator_class
from maxent.serialization.values import (
    FunctionPlaceholder,
    deserialize_value,
    is_label,
    serialize_value,
)
from maxent.solvers.sgd import SGD


class Serializable(Protocol):
    """The interface that an estimator implements to be saved to a model file."""

    _space_kind: ClassVar[SpaceKind]

    @property
    def _has_parts(self) -> bool:
        """Whether the class defines a custom structure, which `load` takes as `model_class`."""

    @property
    def _prediction_state(self) -> tuple[FeatureSpace, FloatArray]:
        """The feature space and the weights to store."""

    def _check_solver_and_penalties(self) -> None:
        """Raise ValueError if a parameter is invalid."""

    def _export_parameters(self) -> dict[str, object]:
        """Return the constructor's arguments."""

    def _export_state(self) -> DocumentNode:
        """Return the document entries of all fitted state except the space and the weights."""

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        """Validate and restore the fitted state. Any exception means that the file is corrupt."""


def save_model(model: Serializable, path: str | PathLike[str], **entries: object) -> None:
    """Write `model` to `path`. `entries` override the document entries that the model exports."""
    space, weights = model._prediction_state
    class_name, has_custom_structure = type(model).__name__, model._has_parts
    if not has_custom_structure and find_stored_name(type(model)) is None:
        raise ValueError(
            f"Cannot save {class_name}: subclasses of built-in estimators are not supported by "
            "save(). Use pickle."
        )
    for label in space.labels:
        if not is_label(label):
            raise ValueError(
                f"The label {label!r:.60} cannot be saved. Labels must be strings, numbers, bools, "
                "or tuples of those."
            )
    model._check_solver_and_penalties()
    document = {
        "version": maxent.__version__,
        "model": f"LogLinear:{class_name}" if has_custom_structure else class_name,
        "settings": _serialize_parameters(model._export_parameters()),
        "classes": serialize_value(space.classes),
        **feature_spaces.export_space(space),
        "weights": feature_spaces.serialize_weights(weights),
    }
    write_archive(path, document | model._export_state() | entries)


def _serialize_parameters(parameters: dict[str, object]) -> DocumentNode:
    parameters.pop("callback", None)
    if not isinstance(parameters.get("random_state"), int | np.integer):
        parameters.pop("random_state", None)
    if isinstance(solver := parameters.get("solver"), SGD):
        parameters["solver"] = asdict(solver)
    if callable(parameters.get("constraints")):
        parameters["constraints"] = "steps"
    return {name: serialize_value(value) for name, value in parameters.items()}


def load(
    path: str | PathLike[str],
    features: Any = None,
    candidates: Any = None,
    model_class: Any = None,
    *,
    check_features: bool = True,
) -> Any:
    """Load a model from a file written by `save`. No code from the file is executed.

    Parameters
    ----------
    features, candidates
        The Python functions that the model was constructed with, which are matched by name.
        `Words`, templates and constraints are stored in the file.
    model_class
        The model's class, if it is a user-defined subclass of `LogLinear`.
    check_features : bool, default True
        Whether each of `features` must match the fingerprint that the file stores for it.

    Raises
    ------
    ModelFileError
        If the file is corrupt or has a newer format, or if a function is missing or was edited.
    """
    model = load_without_functions(path, model_class)
    parameters, features_by_name, missing_names = (
        model.get_params(deep=False),
        _group_features_by_name(features),
        list[str](),
    )
    if parameters.get("features") is not None:
        stored_features = model.features
        model.features = _replace_placeholders(stored_features, features_by_name, missing_names)
        if check_features and not missing_names:
            _require_same_functions(stored_features, model.features, path)
    elif features is not None:
        raise ModelFileError(
            f"The model in {path} takes no feature functions, but features={features!r:.60} was "
            "passed. Omit features."
        )
    if isinstance(parameters.get("candidates"), FunctionPlaceholder):
        missing_names += [f"candidates={model.candidates.name}"] * (candidates is None)
        model.candidates = candidates
    elif candidates is not None:
        raise ModelFileError(
            f"The model in {path} takes no candidates function, but candidates={candidates!r:.60} "
            "was passed. Omit candidates."
        )
    model._record_features()
    if missing_names:
        raise ModelFileError(
            f"The model in {path} requires the functions {format_items(missing_names, 50)}, and "
            "model files do not store code. Pass them to maxent.load as features= or candidates=."
        )
    return model


def _require_same_functions(
    stored_features: Any, supplied_features: Any, path: str | PathLike[str]
) -> None:
    pairs = zip(
        get_named_features(stored_features), get_named_features(supplied_features), strict=True
    )
    for (name, placeholder), (_, function) in pairs:
        if isinstance(placeholder, PerLabel | PerTransition):
            placeholder, function = placeholder.function, function.function
        if not isinstance(placeholder, FunctionPlaceholder) or not placeholder.fingerprint:
            continue
        changed_paths = find_changed_components(
            placeholder.fingerprint, compute_fingerprint(function)
        )
        if changed_paths:
            difference = "its code" if "" in changed_paths else format_items(changed_paths)
            raise ModelFileError(
                f"The feature function {name!r} differs in {difference} from the one that the "
                f"model in {path} was fitted with. Pass the original function, or refit. If "
                "it returns the same features, pass check_features=False to maxent.load."
            )


def _group_features_by_name(features: Any) -> dict[str, list[Any]]:
    """Group `features` by name, preserving their order, because all lambdas share one name."""
    features_by_name: dict[str, list[Any]] = {}
    for name, feature in [] if features is None else get_named_features(features):
        features_by_name.setdefault(name, []).append(feature)
    return features_by_name


def _replace_placeholders(
    features: Any, features_by_name: dict[str, list[Any]], missing_names: list[str]
) -> Any:
    """Replace each `FunctionPlaceholder` in `features` with a function from `features_by_name`.

    The name of each placeholder that has no matching function is appended to `missing_names`.
    """
    resolved_features = []
    for name, feature in get_named_features(features):
        is_wrapped = isinstance(feature, PerLabel | PerTransition)
        if isinstance(feature.function if is_wrapped else feature, FunctionPlaceholder):
            replacement = features_by_name[name].pop(0) if features_by_name.get(name) else None
            if is_wrapped and callable(replacement):
                replacement = replace(feature, function=replacement)
            # Unless `features` is a mapping, the function's name is part of its feature names.
            name_matches = isinstance(features, Mapping) or get_feature_name(replacement) == name
            if not (
                name_matches
                and (type(replacement) is type(feature) if is_wrapped else callable(replacement))
            ):
                missing_names.append(name)
            feature = replacement
        resolved_features.append(feature)
    if isinstance(features, Mapping):
        return dict(zip(features, resolved_features, strict=True))
    return resolved_features if isinstance(features, list | tuple) else resolved_features[0]


def load_without_functions(path: str | PathLike[str], model_class: Any = None) -> Any:
    """Load the model at `path`, with a `FunctionPlaceholder` for each of its functions."""
    with open_archive(path) as document:
        stored_name, _, custom_class_name = document["model"].partition(":")
        if custom_class_name and getattr(model_class, "__name__", "") != custom_class_name:
            raise ModelFileError(
                f"The model in {path} has the custom class {custom_class_name!r:.60}, but "
                f"model_class={model_class!r}. Model files do not store code, so pass that class "
                "to maxent.load as model_class=."
            )
        estimator_class = model_class if custom_class_name else get_estimator_class(stored_name)
        parameters = {name: deserialize_value(node) for name, node in document["settings"].items()}
        require_valid(
            "callback" not in parameters,
            "the stored parameters include 'callback', which is never saved",
        )
        if isinstance(parameters.get("solver"), Mapping):
            parameters["solver"] = SGD(**parameters["solver"])
        model: Serializable = estimator_class(**parameters)
        model._check_solver_and_penalties()
        if parameters.get("features") is not None:
            FeatureFunctions.from_features(parameters["features"])
        require_valid(
            model._has_parts == bool(custom_class_name),
            f"the model name {document['model']!r} is unknown",
        )
        classes = _validate_classes(deserialize_value(document["classes"]))
        space = feature_spaces.import_space(document, model._space_kind, classes)
        model._import_state(
            document, space, feature_spaces.deserialize_weights(document["weights"], space)
        )
    return model


def _validate_classes(labels: Any) -> Any:
    classes = (
        labels if isinstance(labels, np.ndarray) else build_class_array(check_type(labels, list))
    )
    are_distinct = classes.ndim == 1 and len(set(classes.tolist())) == len(classes)
    require_valid(
        are_distinct and all(map(is_label, classes.tolist())),
        "'classes' must be a 1-D sequence of distinct strings, numbers, bools or tuples of those",
    )
    return classes
