"""The estimator protocol that Dask calls require for each input kind. Dask is not imported here."""

from collections.abc import Collection, Hashable
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from maxent.arrays import FloatArray
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.choice_targets import EncodedChoices
from maxent.encoding.extracted_features import ExtractedFeatures
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.vocabulary import FeatureCounts
from maxent.features.blocks import FeatureBlocks
from maxent.features.schema import Schema
from maxent.runtime.progress import ProgressBar

LAZY_METHODS = "predict", "predict_proba", "predict_log_proba", "predict_top", "decision_function"
EAGER_METHODS = "fit", "log_likelihood", "score", "summary"

# An estimator's `_input_kind` selects its partition encoder and one of the protocols below.
type InputKind = Literal["table", "choice_sets", "objects", "sequences"]


class TableEstimator(Protocol):
    """An estimator whose inputs are the rows of a table."""

    categorical: object
    text: object
    class_weight: object
    missing: str
    y_format: str

    def _as_table(self, X: Any, space: FeatureSpace | None) -> Any: ...

    def _drop_incomplete(
        self, table: Any, weights: FloatArray, space: FeatureSpace | None, ignored: Collection[str]
    ) -> tuple[FloatArray, int | None]: ...

    def _learn_space(
        self, classes: NDArray[Any], schema: Schema | None, blocks: FeatureBlocks, /
    ) -> FeatureSpace: ...


class ChoiceEstimator(Protocol):
    """An estimator whose inputs are choice sets, each of which is a group of table rows."""

    categorical: object
    likelihood: str
    missing: str

    def _get_table(self, sets: ChoiceSets, space: FeatureSpace | None) -> Any: ...

    def _read_choices(
        self,
        sets: ChoiceSets,
        y: Any,
        sample_weight: Any,
        space: FeatureSpace | None,
        ignored: Collection[str],
        /,
    ) -> EncodedChoices: ...

    def _read_features(
        self, table: Any, weights: FloatArray, space: FeatureSpace | None, progress: ProgressBar, /
    ) -> tuple[Schema | None, FeatureBlocks]: ...


class ObjectEstimator(Protocol):
    """An estimator whose inputs are arbitrary objects, read by feature functions."""

    candidates: object
    min_count: float

    def _extract_features(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
        classes: list[Hashable] | None,
    ) -> ExtractedFeatures: ...

    def _build_space(
        self, classes: list[Hashable], attributes: FeatureCounts, joint: FeatureCounts
    ) -> FeatureSpace: ...


class SequenceEstimator(Protocol):
    """An estimator whose inputs are sequences. `encoding.sequences` reads its parameters."""

    def _check_parameters(self) -> None: ...
