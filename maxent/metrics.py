"""Evaluation metrics for predicted labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from maxent.tags import OUTSIDE_TAG, Tag, continues_span, parse_tag

_Span = tuple[str, int, int]  # The type, the start index and the exclusive end index.


@dataclass(frozen=True)
class SpanScores:
    """The counts of true, predicted and correctly predicted spans.

    `by_type` has the same counts for each span type. ``str`` formats them as a table. A ratio with
    a zero denominator is zero.
    """

    n_true: int
    n_predicted: int
    n_correct: int
    by_type: Mapping[str, SpanScores] = field(default_factory=dict, repr=False)

    @property
    def precision(self) -> float:
        return self.n_correct / max(self.n_predicted, 1)

    @property
    def recall(self) -> float:
        return self.n_correct / max(self.n_true, 1)

    @property
    def f1(self) -> float:
        return 2 * self.n_correct / max(self.n_true + self.n_predicted, 1)

    def __str__(self) -> str:
        rows = [*self.by_type.items(), ("(all)", self)]
        width = max(len(name) for name, _ in rows)
        return "\n".join(
            [f"{'':{width}}  precision  recall      f1     true  predicted"]
            + [
                f"{name:{width}}  {scores.precision:9.4f}  {scores.recall:6.4f}  {scores.f1:6.4f}"
                f"  {scores.n_true:7}  {scores.n_predicted:9}"
                for name, scores in rows
            ]
        )


def span_scores(y_true: Iterable[Any], y_pred: Iterable[Any], strict: bool = False) -> SpanScores:
    """Score spans by exact match of type and boundaries, as CoNLL's ``conlleval`` does.

    Parameters
    ----------
    y_true, y_pred : a list of tags for each sequence
        Tags are BIO, IOB1, BIOES or BILOU.
    strict : bool, default False
        Whether a span must begin with B and, where `y_true` has them, close with E or L (or be
        one S or U). Otherwise an ``I-X`` that continues no span begins one.

    Examples
    --------
    >>> true, predicted = [["B-X", "I-X", "O", "B-Y"]], [["B-X", "I-X", "O", "I-Y"]]
    >>> span_scores(true, predicted).f1, span_scores(true, predicted, strict=True).recall
    (1.0, 0.5)
    """
    true, predicted = _parse_tag_sequences(y_true, "y_true"), _parse_tag_sequences(y_pred, "y_pred")
    if len(true) != len(predicted):
        raise ValueError(f"y_true has {len(true)} sequences, but y_pred has {len(predicted)}.")
    if strict not in (True, False):
        raise ValueError(
            f"strict is {strict!r:.60}. Expected True or False; the scheme is inferred from the "
            "tags."
        )
    must_close = strict and any(tag.role in "ES" for tags in true for tag in tags)
    counts: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for i, tag_pair in enumerate(zip(true, predicted, strict=True)):
        if len(tag_pair[0]) != len(tag_pair[1]):
            raise ValueError(
                f"y_true[{i}] has {len(tag_pair[0])} tags, but y_pred[{i}] has {len(tag_pair[1])}. "
                "Expected one tag per token."
            )
        true_spans, predicted_spans = (
            set(_iter_spans(tags, strict, must_close)) for tags in tag_pair
        )
        for counter, spans in zip(
            counts, (true_spans, predicted_spans, true_spans & predicted_spans), strict=True
        ):
            counter.update(span[0] for span in spans)
    by_type = {
        name: SpanScores(counts[0][name], counts[1][name], counts[2][name])
        for name in sorted(counts[0] | counts[1])
    }
    return SpanScores(counts[0].total(), counts[1].total(), counts[2].total(), by_type)


def _parse_tag_sequences(y: Iterable[Any], name: str) -> list[list[Tag]]:
    if not isinstance(y, Iterable):
        raise ValueError(f"{name} is {y!r:.60}. Expected a list of tags for each sequence.")
    parse, sequences = cache(parse_tag), []
    for i, labels in enumerate(y):
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise ValueError(
                f"{name}[{i}] is {labels!r:.60}. Expected a list of tags for each sequence."
            )
        tags = []
        for t, label in enumerate(labels):
            if not (tag := parse(label) if isinstance(label, str) else None):
                raise ValueError(
                    f"{name}[{i}][{t}] is {label!r:.60}, which is not a span tag. Expected tags "
                    "such as 'B-PER', 'I-PER' and 'O'. For other labels, use accuracy."
                )
            tags.append(tag)
        sequences.append(tags)
    return sequences


def _iter_spans(tags: Sequence[Tag], strict: bool, must_close: bool) -> Iterator[_Span]:
    start, previous = 0, OUTSIDE_TAG
    for t, tag in enumerate([*tags, OUTSIDE_TAG]):
        if not continues_span(previous, tag):
            has_valid_start = not strict or (t and tags[start].role in "BS")
            if (
                previous.role != "O"
                and has_valid_start
                and (previous.role in "ES" or not must_close)
            ):
                yield previous.type, start, t
            start = t
        previous = tag
