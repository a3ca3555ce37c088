"""Transition constraints of tagging schemes, and span-level evaluation metrics."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxent import CRF
from maxent.metrics import span_scores

WORDS = [["new", "york"]] * 5 + [["in"]] * 5 + [["in", "town"]]
TAGS = [["B-X", "I-X"]] * 5 + [["O"]] * 5 + [["O", "O"]]


def test_ill_formed_tags_are_never_predicted():
    model, X = CRF().fit(WORDS, TAGS), [["in", "york"]]
    assert CRF(constraints=None).fit(WORDS, TAGS).log_likelihood(X, [["O", "I-X"]]) > -3
    assert model.constraints_ == "BIO"
    assert model.predict(X) != [["O", "I-X"]]
    assert (
        model.log_likelihood(X, [["O", "I-X"]]) == model.log_likelihood(X, [["O", "?"]]) == -np.inf
    )
    assert model.predict_proba(X, known=[["O", None]])[0][1, 1] == 0
    assert model.predict(X, known=[[None, "I-X"]]) == [["B-X", "I-X"]]
    assert model.score(X, [["O", "I-X"]]) == 0.5


@pytest.mark.parametrize(
    ("scheme", "grammar"),
    [
        ("BIO", r"(O|B(.)(I\2)*)*"),
        ("BIOES", r"(O|S.|B(.)(I\2)*E\2)*"),
        ("BILOU", r"(O|U.|B(.)(I\2)*L\2)*"),
    ],
)
def test_scheme_allows_exactly_the_paths_of_its_grammar(scheme, grammar):
    tags = ["O"] + [
        f"{prefix}-{span_type}" for prefix in scheme.replace("O", "") for span_type in "xy"
    ]
    paths = map(list, itertools.product(tags, repeat=4))
    valid_paths = [path for path in paths if re.fullmatch(grammar, "".join(path).replace("-", ""))]
    model = CRF().fit([[None] * 4] * len(valid_paths), valid_paths)
    assert model.constraints_ == scheme
    assert sorted(path for path, _ in model.predict_top([[None] * 4], 10**9)[0]) == sorted(
        valid_paths
    )
    assert (
        CRF(constraints=scheme.lower()).fit([[None] * 4], valid_paths[-1:]).constraints_ == scheme
    )


def test_rare_violations_warn_and_frequent_violations_imply_no_scheme():
    with pytest.warns(
        UserWarning, match=r"2 of the 13 .* y\[11\]\[1\] is 'I-X', which cannot follow 'O'"
    ) as caught:
        model = CRF().fit([*WORDS, ["a", "b"], ["a"]], [*TAGS, ["O", "I-X"], ["I-X"]])
    assert (model.constraints_, len(caught)) == (None, 1)
    iob1 = [["I-X", "B-X"], ["O", "I-X"], ["O", "O"], ["O", "O"], ["O", "O"]]
    assert CRF().fit([["a", "b"]] * 5, iob1).constraints_ is None
    assert CRF().fit([["a", "b"]], [["B", "NN"]]).constraints_ is None


@pytest.mark.parametrize(
    ("constraints", "y", "message"),
    [
        ("BIO", ["B-X", "O", "I-X"], r"y\[1\]\[2\] is 'I-X', which cannot follow 'O'"),
        ("BIO", ["I-X", "O", "O"], r"y\[1\]\[0\] is 'I-X', which cannot start"),
        ("BIOES", ["O", "O", "B-X"], r"y\[1\]\[2\] is 'B-X', which cannot end"),
        (
            "BIO",
            ["O", {"O", "I-X"}, "I-X"],
            r"y\[1\]\[2\] is 'I-X', which cannot follow the labels",
        ),
        (lambda a, b: a <= b, ["O", "P", "A"], r"y\[1\]\[2\] is 'A', which cannot follow 'P'"),
        ("BIO", ["O", "E-X", 3], r"the labels 'E-X', 3 are not of that scheme"),
        ("IOB3", ["O", "O", "O"], "constraints is 'IOB3'"),
    ],
)
def test_constraint_violation_reports_location(constraints, y, message):
    with pytest.raises(ValueError, match=message):
        CRF(constraints=constraints).fit([["a"], ["a", "b", "c"]], [["O"], y])


def test_infeasible_known_labels_and_lengths_raise():
    with pytest.raises(ValueError, match=r"known\[0\]\[1\] is 'I-X', which cannot follow 'O'"):
        CRF().fit(WORDS, TAGS).predict([["a", "b"]], known=[["O", "I-X"]])
    even_length_model = CRF().fit([["a", "b"]], [["B-X", "E-X"]])
    assert even_length_model.predict([["a"] * 4]) == [["B-X", "E-X"] * 2]
    with pytest.raises(ValueError, match=r"no labels for the 3 tokens of X\[1\]"):
        even_length_model.predict([["a", "b"], ["a", "b", "c"]])


def test_inside_tag_without_begin_tag_is_span_unless_strict():
    true_and_predicted = [["B-X", "I-X", "O", "B-Y", "O"]], [["B-X", "I-X", "O", "I-Y", "O"]]
    strict = span_scores(*true_and_predicted, strict=True)
    assert span_scores(*true_and_predicted).f1 == 1
    assert (strict.precision, strict.recall) == (1, 0.5)
    assert {name: type_scores.f1 for name, type_scores in strict.by_type.items()} == {
        "X": 1,
        "Y": 0,
    }
    assert str(strict).splitlines()[-1].split() == ["(all)", "1.0000", "0.5000", "0.6667", "2", "1"]


@pytest.mark.parametrize(
    ("prefixes", "strict", "pattern"),
    [
        ("BI", False, r"[BI](.)(I\1)*"),
        ("BI", True, r"B(.)(I\1)*"),
        ("BIES", False, r"[BI](.)(I\1)*(E\1)?|[ES]."),
        ("BIES", True, r"B(.)(I\1)*E\1|S."),
    ],
)
@given(data=st.data())
def test_spans_match_regex_reference(prefixes, strict, pattern, data):
    tag = st.sampled_from(
        ["O"] + [f"{prefix}-{span_type}" for prefix in prefixes for span_type in "xy"]
    )
    rows = data.draw(st.lists(st.lists(st.tuples(tag, tag), max_size=12), max_size=4))
    rows.append([(f"{prefixes[-1]}-x", "O")])
    true, predicted = ([[pair[side] for pair in row] for row in rows] for side in (0, 1))
    true_spans, predicted_spans = (
        {
            (i, match.span(), match[0][1])
            for i, tags in enumerate(y)
            for match in re.finditer(pattern, "".join(tags).replace("-", "").replace("O", "OO"))
        }
        for y in (true, predicted)
    )
    scores = span_scores(true, predicted, strict)
    assert (scores.n_true, scores.n_predicted) == (len(true_spans), len(predicted_spans))
    assert (
        scores.n_correct
        == sum(type_scores.n_correct for type_scores in scores.by_type.values())
        == len(true_spans & predicted_spans)
    )


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        ([["O"]], [["O"], ["O"]], "y_true has 1 sequences, but y_pred has 2"),
        ([["O"]], [["O", "O"]], r"y_true\[0\] has 1 tags, but y_pred\[0\] has 2"),
        (["O"], ["O"], "a list of tags for each sequence"),
        ([["O"]], [["NOUN"]], r"y_pred\[0\]\[0\] is 'NOUN', which is not a span tag"),
    ],
)
def test_span_scores_rejects_invalid_tags(true, predicted, message):
    with pytest.raises(ValueError, match=message):
        span_scores(true, predicted)


def test_predictions_do_not_change_the_true_spans():
    scores = span_scores([["B-X", "I-X", "B-Y"]], [["B-X", "I-X", "S-Y"]], strict=True)
    assert scores.n_true == 2


@pytest.mark.parametrize("constraints", ["auto", None])
def test_from_weights_restores_constraints(constraints):
    model = CRF(constraints=constraints).fit(WORDS, TAGS)
    assert CRF.from_weights(model.weights_).constraints_ == model.constraints_
