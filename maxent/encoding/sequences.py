"""Single-pass encoding of a chain model's arguments as an `EncodedDataset`."""

from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from itertools import repeat
from operator import length_hint
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, IntArray
from maxent.design.base import Design
from maxent.encoding.chain_space import ARITIES, ChainSpace
from maxent.encoding.constraints import (
    ConstraintViolations,
    build_transition_mask,
    describe_forbidden_labels,
    require_feasible_path,
    resolve_constraints,
)
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.inspection import has_varying_rows
from maxent.encoding.labels import as_list, build_class_array, preserve_class_order
from maxent.encoding.token_labels import LabelReader, TokenLabels, as_token_label_list
from maxent.encoding.validation import as_floats, as_frequencies, as_sample_weights
from maxent.errors import require_length, warn
from maxent.features.blocks import ValueTypes
from maxent.features.entries import Entries
from maxent.features.frames import as_frame
from maxent.features.functions import (
    MIN_BATCH_SIZE_FOR_WARNING,
    FeatureFunctions,
    warn_of_unknown_features,
)
from maxent.features.interning import StringInterner, Utf8Array
from maxent.features.sequences import EDGES, JOINT, NODES, SequenceReader
from maxent.features.snapshots import is_materialized, snapshot_value
from maxent.features.sparsity_pattern import ObservedColumns, PairCounts, SparsityPattern
from maxent.objective.tiling import Batch
from maxent.runtime.memory import require_memory
from maxent.runtime.progress import ProgressBar
from maxent.structures.chain.structure import Chain
from maxent.structures.pairwise_mrf import PairwiseMRF

_EXHAUSTED = object()


class SequenceArguments(NamedTuple):
    """The data arguments. Unless `label_argument_name` is "y", the `labels` are evidence."""

    X: Any
    labels: Any = None
    sample_weight: Any = None
    offset: Any = None
    label_argument_name: str = "y"


def encode_sequences(
    arguments: SequenceArguments, settings: Any, space: ChainSpace | None, progress: ProgressBar
) -> EncodedDataset:
    """Encode `arguments` in a `space`, or in one that is learned under a CRF's `settings`."""
    extracted = ExtractedChainFeatures.from_arguments(arguments, settings, space, progress)
    return extracted.to_dataset(
        space or build_chain_space(extracted.classes, extracted.count_features(settings), settings)
    )


class ChainFeatureCounts(NamedTuple):
    """The statistics from which a fit builds its space. They can be summed over partitions."""

    pair_counts: dict[int, PairCounts]
    violations: ConstraintViolations
    n_text_partitions: int


class ExtractedChainFeatures(NamedTuple):
    """Extracted features. Each kind is coded by an interner, which may be local to the call."""

    arguments: SequenceArguments
    skipped_indices: set[int]
    classes: list[Any]
    starts: IntArray
    weights: FloatArray
    labels: TokenLabels | None
    features: dict[int, tuple[StringInterner, ValueTypes, Entries]]
    has_text: bool

    @classmethod
    def from_arguments(
        cls,
        arguments: SequenceArguments,
        settings: Any,
        space: ChainSpace | None,
        progress: ProgressBar,
        classes: list[Any] | None = None,
    ) -> Self:
        """Extract the features. Without a `space`, the labels are `classes`, or those of `y`."""
        features = settings._get_features(use_fitted=bool(space))
        functions = None if features is None else FeatureFunctions.from_features(features)
        sample_weights, skipped = parse_sequence_weights(arguments.sample_weight)
        classes = space.labels if space else classes or []
        if functions and functions.joint and not classes:  # Joint functions need all labels.
            y = iterate_inputs(arguments.labels, "y")
            arguments = arguments._replace(
                labels=[
                    snapshot_value(as_token_label_list(sequence_labels, f"y[{i}]"))
                    for i, sequence_labels in enumerate(y)
                ]
            )
            classes = preserve_class_order(settings, collect_classes(arguments.labels, skipped))
            require_valid_class_count(classes)
        reader = SequenceReader(
            functions,
            space.features if space else None,
            classes,
            not space or space.takes_text,
            streamed=not is_materialized(arguments.X),
        )
        label_reader = read_inputs(arguments, skipped, reader, progress)
        starts = reader.finish_reading()
        coded = {
            k: (kind_reader.interner, kind_reader.value_types, kind_reader.build_entries())
            for k, kind_reader in reader.readers.items()
        }
        weights, labels = as_sample_weights(sample_weights, len(starts) - 1), None
        if label_reader:
            if not classes:
                require_valid_class_count(
                    classes := preserve_class_order(settings, label_reader.get_classes())
                )
            labels = label_reader.build_token_labels(
                starts, {y: code for code, y in enumerate(classes)}
            )
        if space:
            check_feature_compatibility(
                space, {k: encoded[1:] for k, encoded in coded.items()}, len(weights)
            )
        rest = arguments._replace(X=None, labels=None)
        return cls(rest, skipped, classes, starts, weights, labels, coded, reader.has_seen_text)

    def count_features(self, settings: Any) -> ChainFeatureCounts:
        labels, K, pair_counts = self.labels, len(self.classes), {}
        assert labels
        token_weights = np.repeat(self.weights, np.diff(self.starts))
        for kind, (interner, value_types, entries) in self.features.items():
            if kind == JOINT:
                value_types.varies_with_label = _varies_with_label(
                    entries, len(interner), self.starts, K
                )
                entries = entries._replace(starts=entries.starts[:: K * K].copy())
            if kind == JOINT or settings.pairs == "all":
                observed_labels = (
                    np.zeros_like(labels.codes),
                    np.ones((1, K ** ARITIES[kind]), bool),
                )
            else:
                observed_labels = (
                    labels.encode_label_pairs()
                    if kind == EDGES
                    else (labels.codes, labels.class_masks)
                )
            pair_counts[kind] = PairCounts.from_entries(
                interner, value_types, entries, ObservedColumns(token_weights, *observed_labels)
            )
        violations = ConstraintViolations.from_labels(settings.constraints, self.classes, labels)
        return ChainFeatureCounts(pair_counts, violations, self.has_text)

    def to_dataset(self, space: ChainSpace) -> EncodedDataset:
        """Return the dataset, which takes ownership of the entries' arrays."""
        for kind, (interner, _, kind_entries) in self.features.items():
            space.features[kind].remap_codes(kind_entries, interner)
        entries = {kind: kind_entries for kind, (_, _, kind_entries) in self.features.items()}
        design = space.build_chain_design(self.starts, self.starts, entries)
        chain = Chain(self.starts, space.transition_mask, len(design.matrices) > 1)
        _require_chain_memory(chain)
        if not self.labels and not space.allows_any_length:
            require_feasible_path(self.starts, space.transition_mask)
        label_arguments = self.weights, self.labels, self.arguments, self.skipped_indices
        return build_labeled_dataset(space, design, chain, *label_arguments)


def build_chain_space(classes: list[Any], counts: ChainFeatureCounts, settings: Any) -> ChainSpace:
    constraints = resolve_constraints(settings.constraints, classes, counts.violations)
    features = [SparsityPattern.create_full([], len(classes) ** arity) for arity in ARITIES[:3]]
    for kind, pair_counts in counts.pair_counts.items():
        features[kind] = pair_counts.build_pattern(settings.min_count)
    return ChainSpace.from_patterns(
        build_class_array(classes),
        features,
        boundaries=bool(settings.boundaries),
        transition_mask=build_transition_mask(constraints, classes),
        constraints=constraints,
        takes_text=bool(counts.n_text_partitions),
    )


def build_labeled_dataset(
    space: ChainSpace,
    design: Design,
    structure: PairwiseMRF,
    weights: FloatArray,
    labels: TokenLabels | None,
    arguments: SequenceArguments,
    skipped: set[int],
) -> EncodedDataset:
    """Assemble the dataset, with any `labels` as the target or as evidence."""
    offset = _flatten_token_offsets(arguments.offset, skipped, structure)
    if not labels:
        return EncodedDataset(space, Batch(design, structure, offset), weights)
    label_error = labels.describe_unknown_label(space.labels) or describe_forbidden_labels(
        labels, space.transition_mask
    )
    if arguments.label_argument_name == "y":
        return EncodedDataset(
            space,
            Batch(design, structure, offset),
            weights,
            labels.build_target(weights),
            label_error,
        )
    if label_error:
        raise ValueError(label_error)
    offset = np.where(labels.allowed_mask.ravel(), 0 if offset is None else offset, -np.inf)
    return EncodedDataset(space, Batch(design, structure, offset), weights)


def parse_sequence_weights(sample_weight: Any) -> tuple[FloatArray | None, set[int]]:
    """Return any sample weights, and the indices of zero-weight inputs, which are read as empty."""
    if sample_weight is None:
        return None, set()
    if isinstance(sample_weight, list) and any(
        isinstance(weight, Sized) for weight in sample_weight
    ):
        raise ValueError("sample_weight holds lists. Give one number for each sequence.")
    sample_weights = as_frequencies(sample_weight, "sample_weight")
    return sample_weights, set(np.flatnonzero(sample_weights == 0).tolist())


def iterate_inputs(items: Any, name: str) -> Iterator[Any]:
    """Return an iterator over the sequences of an argument."""
    if type(items) is not list and (
        isinstance(items, str | bytes | Mapping | Set)
        or not isinstance(items, Iterable)
        or sparse.issparse(items)
        or as_frame(items) is not None
    ):
        raise ValueError(
            f"{name} is {items!r:.60}. Give a list or other iterable, with an entry for each "
            "sequence. For a single one, give [sequence]."
        )
    if hasattr(items, "agg") and not hasattr(items, "shape"):
        raise ValueError(f"{name} is a grouping. Make a list of each group, as with .agg(list).")
    return iter(items)


def collect_classes(y: Iterable[Any], skipped: set[int]) -> list[Any]:
    reader = LabelReader("y")
    for i, labels in enumerate(y):
        reader.add_sequence(i, [] if i in skipped else labels)
    return reader.get_classes()


def read_inputs(
    arguments: SequenceArguments, skipped: set[int], reader: SequenceReader, progress: ProgressBar
) -> LabelReader | None:
    """Give each sequence to the `reader`, and return the reader of their labels, if any."""
    name, total = arguments.label_argument_name, length_hint(arguments.X) or None
    label_reader = None if arguments.labels is None else LabelReader(name)
    y = iterate_inputs(arguments.labels, name) if label_reader else repeat(None)
    if (
        not skipped
        and reader.can_add_in_bulk(X := arguments.X)
        and (not label_reader or label_reader.add_sequences(arguments.labels, list(map(len, X))))
    ):
        reader.add_sequences(X, progress.report_extraction)
        return label_reader
    sequences, i = iterate_inputs(arguments.X, "X"), -1
    for i, x in enumerate(sequences):
        if (labels := next(y, _EXHAUSTED)) is _EXHAUSTED:
            raise ValueError(
                f"{name} has labels for {i} sequences, but X has more. Check that they were split "
                "and filtered in the same way, and that no iterator was already used up."
            )
        n_tokens = reader.add_sequence([] if i in skipped else x)
        if label_reader:
            label_reader.add_sequence(i, [] if i in skipped else labels, n_tokens)
        if i % 64 == 63:
            progress.report_extraction(i, total)
    if label_reader and next(y, _EXHAUSTED) is not _EXHAUSTED:
        raise ValueError(
            f"X has {i + 1} sequences, but {name} has labels for more. Check that they were split "
            "and filtered in the same way, and that no iterator was already used up."
        )
    return label_reader


def check_feature_compatibility(
    space: ChainSpace, coded: dict[int, tuple[ValueTypes, Entries]], input_count: int
) -> None:
    """Compare the features of inputs to a fitted `space` with those of the fit."""
    for kind, (value_types, _) in coded.items():
        space.features[kind].value_types.require_compatible(value_types)
    fitted, (value_types, entries) = space.features[NODES], coded[NODES]
    has_other_form = (
        value_types.description != fitted.value_types.description
        and not fitted.value_types.is_ordered
    )
    is_nonempty = len(entries.codes) or entries.vectors
    if has_other_form and is_nonempty and not _has_known_feature(fitted, value_types, entries):
        warn(
            f"No feature of X has a weight: its tokens are {value_types.description}, "
            f"but those of the fit were {fitted.value_types.description}. "
            "Give tokens of the same form."
        )
    elif input_count >= MIN_BATCH_SIZE_FOR_WARNING and not any(
        _has_known_feature(space.features[kind], *encoded) for kind, encoded in coded.items()
    ):
        for pattern in list(filter(len, space.features))[:1]:
            warn_of_unknown_features(input_count, pattern.attributes[0])


def _has_known_feature(fitted: SparsityPattern, value_types: ValueTypes, entries: Entries) -> bool:
    codes = [entries.codes, *(vectors.codes for vectors in entries.vectors)]
    if any(
        (code_array[:100] >= 0).any() or code_array.max(initial=-1) >= 0 for code_array in codes
    ):
        return True
    # A key whose value is False or 0 is known too, although it makes no entry.
    return bool(
        (
            fitted.attributes.find_codes(Utf8Array.from_strings(list(value_types.numeric_keys)))
            >= 0
        ).any()
    )


def _varies_with_label(
    rows: Entries, feature_count: int, starts: IntArray, label_count: int
) -> bool:
    """Return whether some token's joint features differ between two pairs of labels."""
    values = np.broadcast_to(rows.values, rows.codes.shape)
    shape = len(rows.starts) - 1, feature_count
    table = sparse.csr_array((values, rows.codes, rows.starts), shape)
    indices = np.arange(shape[0]).reshape(-1, label_count**2)
    reference_rows = indices[:, :1].repeat(label_count**2, axis=1)
    first_tokens = starts[:-1][np.diff(starts) > 0]  # These use only their first K rows.
    reference_rows[first_tokens, label_count:] = indices[first_tokens, label_count:]
    return has_varying_rows(table, reference_rows.ravel())


def _flatten_token_offsets(offset: Any, skipped: set[int], chain: PairwiseMRF) -> FloatArray | None:
    """Return one array for each sequence as a vector of the tokens' scores."""
    if offset is None:
        return None
    tables, parts = as_list(offset, "offset"), [np.empty(0)]
    require_length(len(tables), chain.n_instances, "offset")
    for i, length in enumerate(np.diff(chain.starts).tolist()):
        table = as_floats([] if i in skipped else tables[i], f"offset[{i}]")
        if table.shape != (length, chain.n_labels) and (length or table.size):
            raise ValueError(
                f"offset[{i}] has shape {table.shape}. Give that of the scores of X[{i}], "
                f"{length, chain.n_labels}: a row for each token, and a column for each label."
            )
        parts.append(table.ravel())
    return np.concatenate(parts)


def require_valid_class_count(classes: list[Any]) -> None:
    if not classes:
        raise ValueError("y holds no label. Give at least one labeled token.")
    description = f"The transitions between {len(classes):,} labels"
    require_memory(
        400 * len(classes) ** 2, description, "Check that y holds labels and not identifiers."
    )


def _require_chain_memory(chain: Chain) -> None:
    """Check that inference on the longest sequence fits in memory. A sequence is never split."""
    if chain.n_scores > 1e6:
        longest = int(np.diff(chain.starts).max(initial=0))
        n_scores = longest * chain.n_labels * (2 + chain.has_edge_scores * chain.n_labels)
        require_memory(
            40 * n_scores, f"A sequence of {longest:,} tokens", "Split it into shorter sequences."
        )
