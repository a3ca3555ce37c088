"""Equal keys map to one feature, and equal labels to one class, regardless of their types."""

from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import maxent
from maxent import CRF, HMM, Graph, GraphCRF, MaxEnt, NaiveBayes, Template, per_label
from maxent.serialization import archive

Pair = namedtuple("Pair", "first second")
Size = IntEnum("Size", "SMALL")


@dataclass(frozen=True)
class Record:
    word: str


class Tensor:
    """A stub of a 0-d PyTorch tensor, which compares by value but hashes by identity."""

    ndim = 0
    __hash__ = object.__hash__

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == getattr(other, "value", other)

    def item(self):
        return self.value


def get_feature_names(value):
    return [name for name, _ in MaxEnt().feature_values(value, "y")]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("1", [1, 1.0, True, np.int8(1), np.float32(1), np.True_, Decimal("1.0"), Size.SMALL]),
        ("0.5", [0.5, np.float32(0.5), Fraction(1, 2), Decimal("0.50"), Tensor(0.5)]),
        ("('a', 2)", [("a", 2), (np.str_("a"), np.float64(2)), Pair("a", 2), ("a", Tensor(2))]),
        ("(('a',), None)", [(("a",), None), ((np.str_("a"),), None)]),
        ("frozenset({0, 8})", [frozenset([0, 8]), frozenset([8.0, 0.0])]),
        ("Record(word='a')", [Record("a"), Record(np.str_("a"))]),
        ("2020-01-02", [date(2020, 1, 2), np.datetime64("2020-01-02")]),
        (
            "(2020-01-02 03:00:00,)",
            [
                (datetime(2020, 1, 2, 3),),
                (pd.Timestamp("2020-01-02 03:00"),),
                (np.datetime64("2020-01-02T03", "ns"),),
            ],
        ),
    ],
)
def test_equal_keys_have_same_feature_name(name, keys):
    for key in keys:
        assert get_feature_names({key: 1}) == get_feature_names({key}) == [name]
        if isinstance(key, tuple):
            assert get_feature_names([key]) == [name]


def test_key_with_default_repr_raises():
    class Word:
        def __eq__(self, other):
            return True

        def __hash__(self):
            return 0

    with pytest.raises(ValueError, match="instance of Word, whose default repr"):
        get_feature_names({Word(): 1})


def test_tuple_key_of_numpy_strings_matches_python_strings():
    pairs = [["a", "b"], ["c", "d"]] * 30
    model = MaxEnt(per_label(lambda x: {(x[0], x[1]): 1})).fit(pairs, [0, 1] * 30)
    assert model.predict_proba(list(np.array(pairs[:1])))[0, 0] == pytest.approx(0.951, abs=5e-4)


def test_tuple_in_list_is_one_conjunction():
    model = MaxEnt(lambda word, label: [("prep", word, label)]).fit(["of", "to"], ["N", "V"])
    assert model.weights_["('prep', 'of', 'N')"] > 0 > model.weights_["('prep', 'of', 'V')"]
    chain = CRF(per_label(lambda x, t: [(x[t - 1], x[t])])).fit([["a", "b"]], [["A", "B"]])
    assert list(chain.weights_)[:2] == [("('b', 'a')", "A"), ("('a', 'b')", "B")]


def test_equal_symbols_and_template_cells_give_equal_probabilities():
    X, y = [[(1, frozenset([0, 8])), (2, frozenset())]] * 3, [["a", "b"]] * 3
    X_test = [[(2.0, frozenset()), (np.float64(1), frozenset([8, 0]))]]
    for model in HMM(), CRF(Template("U:%x[0,0]/%x[0,1]")):
        model.fit(X, y)
        assert_allclose(model.predict_proba(X_test), model.predict_proba([X[0][::-1]]))


def rewrite_as_format_1(path, monkeypatch):
    with archive.open_archive(path) as document:
        del document["format"], document["format_1_names"], document["frame_columns"]
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 1)
        archive.write_archive(path, document)


def get_token(x, t):
    return x[t]


def get_input(x):
    return x


# Each pair is a feature value and its feature name in model file format 1.
FORMAT_1_NAMES = [
    ({(np.str_("a"), 1.0): 1}, "(np.str_('a'), 1.0)"),
    ({True: 1}, "True"),
    ([("a",)], "0=a"),
]


@pytest.mark.parametrize(("value", "name"), FORMAT_1_NAMES)
def test_format_1_model_preserves_feature_names(value, name, tmp_path, monkeypatch):
    path, weights = tmp_path / "model", {(name, "b"): 2.0}
    for model_class, features, x in (
        (MaxEnt, None, value),
        (MaxEnt, per_label(get_input), value),
        (CRF, None, [value]),
        (CRF, per_label(get_token), [value]),
        (GraphCRF, None, Graph([value], [])),
    ):
        settings = {} if features is None else {"features": features}
        model_class.from_weights(weights, ["a", "b"], **settings).save(path)
        rewrite_as_format_1(path, monkeypatch)
        for _ in range(2):  # Saving again in format 2 preserves the format 1 naming rule.
            model = maxent.load(path, features)
            assert np.ravel(model.predict_proba([x]))[1] == pytest.approx(0.880797)
            assert np.ravel(model.predict([x])).tolist() == ["b"]
            model.save(path)


def test_format_1_model_preserves_symbol_and_template_cell_names(tmp_path, monkeypatch):
    path, y = tmp_path / "model", [["a", "b"]]
    for model, names, X_test in (
        (HMM(), [[("True",), ("False",)]], [[True, False]]),
        (CRF(Template("U:%x[0,0]")), [["1.0", "2.0"]], [[(1.0,), (2.0,)]]),
    ):
        model.fit(names, y).save(path)
        rewrite_as_format_1(path, monkeypatch)
        assert_allclose(maxent.load(path).predict_proba(X_test), model.predict_proba(names))


@pytest.mark.parametrize("wrap", [Tensor, np.array])
def test_0_d_tensor_labels_convert_to_scalars(wrap):
    words, labels = list("abab"), [wrap(label) for label in (3, 7, 3, 7)]
    for model, X, y in (
        (MaxEnt(), words, labels),
        (MaxEnt(), words, iter(labels)),
        (MaxEnt(candidates=lambda x: labels[:2]), words, labels),
        (NaiveBayes(), words, labels),
        (CRF(), [words], [labels]),
        (HMM(), [words], [labels]),
        (GraphCRF(), [Graph(words, [(0, 1)])], [labels]),
    ):
        assert model.fit(X, y).classes_.tolist() == [3, 7]
        assert np.ravel(model.predict(X)).tolist() == [3, 7, 3, 7]


def test_tuple_of_tensors_is_rejected_as_label():
    with pytest.raises(ValueError, match="Tensors compare by identity"):
        MaxEnt().fit(["a", "b"], [(Tensor(1),), (Tensor(1),)])


@pytest.mark.parametrize("missing", [Decimal("NaN"), np.datetime64("NaT", "D"), complex("nan")])
def test_nan_of_any_type_is_missing_label(missing):
    with pytest.raises(ValueError, match=r"y\[1\] is missing"):
        MaxEnt().fit(["a", "b", "c"], [Decimal(1), missing, Decimal(2)])
    with pytest.raises(ValueError, match=r"y\[0\]\[1\] is .*not a valid label"):
        CRF().fit([["a", "b"]], [[Decimal(1), missing]])


def test_arrow_labels_are_accepted_unless_null():
    assert MaxEnt().fit(["a", "b"], pa.array(["x", "y"])).classes_.tolist() == ["x", "y"]
    with pytest.raises(ValueError, match=r"y\[1\] is missing"):
        MaxEnt().fit(["a", "b"], pa.array(["x", None]).dictionary_encode())


@pytest.mark.parametrize("model_class", [MaxEnt, NaiveBayes, CRF, HMM, GraphCRF])
def test_from_weights_preserves_class_order(model_class, tmp_path):
    classes = ["O", "B-PER", "I-PER"]
    model_class.from_weights({("ada", "B-PER"): 1.0}, classes).save(tmp_path / "model")
    model, scores = maxent.load(tmp_path / "model"), 9 * np.eye(3)
    assert model.classes_.tolist() == classes
    X, offset = ["ada"] * 3, scores
    if not issubclass(model_class, MaxEnt):
        X, offset = [Graph(X, []) if model_class is GraphCRF else X], [scores]
    assert np.ravel(model.predict(X, offset=offset)).tolist() == classes
    assert np.reshape(model.predict_proba(X), (3, 3))[0].argmax() == 1


def test_probabilities_are_invariant_to_class_order():
    weights = {("w", "a"): 1.0, ("transition", "a", "c"): 2.0, ("near", "c", "b"): -1.0}
    graph, y = Graph(["w", None, None], [(0, 1), (2, 1)], [None, "near"]), [list("acb")]
    for symmetric in False, True:
        first, second = (
            GraphCRF.from_weights(weights, list(classes), symmetric=symmetric, warm_start=True)
            for classes in ("abc", "cba")
        )
        assert_allclose(first.predict_proba([graph])[0], second.predict_proba([graph])[0][:, ::-1])
        initial_history_entries = [
            model.fit([graph], y).report_.history[0] for model in (first, second)
        ]
        assert initial_history_entries[0] == pytest.approx(initial_history_entries[1])


def test_bytes_features_match_crfsuite(pycrfsuite, tmp_path):
    X = [[{b"word": word.encode()} for word in words] for words in ("aé", "éa", "aa", "éc")]
    y = [["A", "B"], ["B", "A"], ["A", "A"], ["B", "C"]]
    trainer = pycrfsuite.Trainer(verbose=False)
    for tokens, labels in zip(X, y, strict=True):
        trainer.append(tokens, labels)
    trainer.set_params({"feature.possible_transitions": True, "epsilon": 1e-10})
    trainer.train(str(tmp_path / "model"))
    model = CRF(l2=2, boundaries=False, constraints=None, tol=1e-9).fit(X, y)
    assert model.objective_ == pytest.approx(trainer.logparser.last_iteration["loss"])
    assert model.weights_["word=é", "B"] > 0
