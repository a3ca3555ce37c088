"""The base class and validation for estimators that take feature functions."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from typing import Any, Self

from maxent.arrays import FloatArray
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.errors import format_items, warn
from maxent.estimators.base import LogLinearModel
from maxent.features.blocks import ValueTypes
from maxent.features.functions import FeatureFunctions, Symbols, per_label
from maxent.features.keys import format_key
from maxent.serialization.feature_spaces import DocumentNode, get_value_types

_TEXT_SAMPLE_SIZE = 1_000


class FeatureFunctionModel(LogLinearModel):
    """A model whose weights are bound to the value of `features` at fit time."""

    features: Any

    def _check_fit_data(self, data: EncodedDataset) -> None:
        """Raise ValueError if the feature functions produce no trainable features."""
        require_function_results([data.space.attributes.value_types])

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        self._record_features()
        return super()._set_fitted_state(space, weights, value)

    def _export_parameters(self) -> dict[str, object]:
        parameters = super()._export_parameters()
        return parameters | ({"features": self._get_features()} if "features" in parameters else {})

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        if get_value_types(space)[0].uses_format_1_names and self.features == per_label(Symbols()):
            self.features = per_label(Symbols(uses_format_1_names=True))
        super()._import_state(document, space, weights)

    def _record_features(self) -> None:
        """Bind the current `features` to the weights, until the next fit."""
        is_container = isinstance(self.features, list | dict)
        self._fitted_features = copy(self.features) if is_container else self.features

    def _get_features(self, use_fitted: bool = True) -> Any:
        """Return the `features` of the last fit if `use_fitted`, and otherwise the current ones."""
        return getattr(self, "_fitted_features", self.features) if use_fitted else self.features


def name_conjunctions(weights: Any, features: Any, reserved: Collection[str] = ()) -> Any:
    """Return `weights` with tuple keys formatted as conjunctions, if all features are joint.

    Tuples that begin with a `reserved` name identify built-in weights, and are not changed.
    """
    has_only_joint = (
        features is not None and FeatureFunctions.from_features(features).has_only_joint
    )
    if not has_only_joint or not hasattr(weights, "items"):
        return weights
    renamed_weights = {}
    for name, weight in weights.items():
        is_conjunction = isinstance(name, tuple) and name and name[0] not in reserved
        renamed_weights[format_key(name) if is_conjunction else name] = weight
    return renamed_weights


def require_function_results(all_value_types: Iterable[ValueTypes]) -> None:
    """Raise ValueError if a feature function returned None from every call in a fit."""
    results = (
        result for value_types in all_value_types for result in value_types.function_results.items()
    )
    if names := [name for (_, name), has_result in results if not has_result]:
        raise ValueError(
            f"The feature function {format_items(names)} returned None for every training input. "
            "Check that it has a return statement. If its feature may never occur, return False, "
            "0 or {} instead of None."
        )


def require_label_dependence(names: Sequence[str], value_types: ValueTypes) -> None:
    """Raise ValueError unless at least one joint feature in `names` varies with the label."""
    if not names:
        raise ValueError(
            "No feature varies with the label: the feature functions returned no feature, or none "
            "that reaches min_count. Inspect their results with model.feature_values(x, y)."
        )
    if not value_types.varies_with_label:
        raise ValueError(
            "No feature varies with the label, so the inputs cannot affect a prediction. The "
            f"features are {format_items(names, 3)}. Use the label argument of the feature "
            "function, as in [(word, label)], or wrap a function of the input alone in per_label."
        )


def check_untokenized_texts(inputs: Sequence[Any], model_name: str) -> None:
    """Warn if the training `inputs` are texts, each of which would be a single feature."""
    sample = inputs[:_TEXT_SAMPLE_SIZE]
    if not sample or not all(isinstance(x, str) for x in sample):
        return
    word_counts = {text: len(text.split()) for text in sample}
    phrases = [text for text, word_count in word_counts.items() if word_count > 1]
    # Category names such as "New York" are short and repeat.
    are_sentences = 2 * sum(word_counts[text] > 2 for text in phrases) >= len(word_counts)
    are_distinct = 2 * len(word_counts) > len(sample) and 2 * len(phrases) > len(word_counts)
    if are_sentences or are_distinct:
        warn(
            f"X contains texts, such as {phrases[0]!r:.60}, but features is None, so each text is "
            f"a single feature. To tokenize the texts, use {model_name}(Words()). If they are "
            'categories, pass each as {"category": text}.'
        )
