"""Feature extraction from sequences: token types, templates and input validation."""

import gc
import pickle
import weakref
from collections import Counter
from itertools import chain, permutations, tee

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from maxent import CRF, MaxEnt, Template, per_label, per_transition
from maxent.features.interning import StringInterner, Utf8Array

TEXT = st.text("ab=é\0\ud800", max_size=10)
NUMBERS = st.sampled_from([0, 1, -1, 2.5, True, False, np.float32(0.5), np.int64(-1), np.True_])
STRATEGIES_BY_KEY = {
    "n": NUMBERS,
    "é": NUMBERS | st.none(),
    "a": TEXT,
    "": TEXT,
    "a=b": NUMBERS,
    3: TEXT,
}
STRATEGIES_BY_KEY |= {"list": st.lists(TEXT, max_size=2), "vec": st.just(np.array([0.0, 2]))}
VALUES = (
    st.none()
    | TEXT
    | st.lists(TEXT, max_size=4)
    | st.fixed_dictionaries({}, optional=STRATEGIES_BY_KEY)
)


def compute_feature_totals(model, X, y):
    """Return the nonzero feature totals, excluding transition and boundary features."""
    means = model.set_params(boundaries=False).empirical_expectation(X, y)
    return {
        name: round(mean * len(y), 9)
        for name, mean in means.items()
        if mean and name[0] != "transition"
    }


@given(tokens=st.lists(VALUES, min_size=1, max_size=8), repeat_count=st.sampled_from([1, 700]))
def test_token_features_match_feature_values(tokens, repeat_count):
    labels = list(range(len(tokens)))
    expected = {
        (name, label): value * repeat_count
        for token, label in zip(tokens, labels, strict=True)
        for (name, _), value in MaxEnt().feature_values([token], label).items()
        if value
    }
    X, y = [[]] * 2 + [tokens] * repeat_count, [[]] * 2 + [labels] * repeat_count
    assert compute_feature_totals(CRF(), X, y) == expected
    model = CRF.from_weights({name: len(name[0]) + name[1] / 7 for name in expected}, labels)
    assert model.predict(X) == model.predict(iter(X))


@given(batches=st.lists(st.lists(st.text("ab\0é", max_size=20), max_size=60), max_size=4))
def test_string_interner_matches_dict(batches):
    interner, expected = StringInterner(), {}
    for names in batches:
        assert interner.find_codes(Utf8Array.from_strings(names)).tolist() == [
            expected.get(name, -1) for name in names
        ]
        codes = [expected.setdefault(name, len(expected)) for name in names]
        assert interner.intern_names(Utf8Array.from_strings(names)).tolist() == codes
    assert list(pickle.loads(pickle.dumps(interner))) == list(expected)


def test_names_with_hash_collisions_get_distinct_codes():
    names = [f"{i:09}" for i in range(300_000)]  # About 20 pairs have equal 31-bit hashes.
    assert np.array_equal(
        StringInterner().intern_names(Utf8Array.from_strings(names)), range(len(names))
    )


def test_token_with_many_features_is_fully_extracted():
    token = {f"key{i}": "long" * 20 for i in range(500)}
    assert compute_feature_totals(CRF(), [[token]], [["a"]]) == {
        (f"{k}={v}", "a"): 1 for k, v in token.items()
    }


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        iter,
        sparse.coo_array,
        sparse.csr_matrix,
        lambda x: x.astype(np.float32),
        lambda x: pd.DataFrame(x, columns=["x0", "x1"]),
        lambda x: pl.DataFrame({"x0": x[:, 0], "x1": x[:, 1]}),
        lambda x: [{"x0": a, "x1": b} for a, b in x],
        lambda x: x if len(x) % 2 else x.tolist(),
    ],
)
def test_numeric_sequence_formats_are_equivalent(convert):
    rng = np.random.default_rng(0)
    X = [rng.integers(-2, 3, (length, 2)) / 2 for length in rng.integers(0, 40, 150)]
    y = [(x[:, 0] + rng.normal(size=len(x)) > 0).astype(int) for x in X]
    model, converted_model = (CRF(tol=1e-12).fit(inputs, y) for inputs in (X, map(convert, X)))
    assert dict(converted_model.weights_) == pytest.approx(dict(model.weights_), abs=1e-4)
    assert_allclose(
        np.vstack(model.predict_proba(map(convert, X))), np.vstack(model.predict_proba(X))
    )


def test_input_is_iterated_once_and_not_retained():
    class Sentence(list):
        pass

    live_sequences = weakref.WeakValueDictionary()

    def generate_pairs():
        for i in range(3000):
            assert len(live_sequences) < 200
            live_sequences[i] = x = Sentence(
                [{"word": str(i % 7)}, {"late": i} if i > 2000 else {}]
            )
            yield x, iter("ab")

    first, second = tee(generate_pairs())
    totals = compute_feature_totals(
        CRF(), (x for x, _ in first), SinglePassIterable(y for _, y in second)
    )
    assert totals["late", "b"] == sum(range(2001, 3000))
    assert totals["word=0", "a"] == 429
    del first, second
    gc.collect()
    assert not live_sequences


class SinglePassIterable:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return self.items

    def __len__(self):
        return 3000


def test_feature_functions_are_called_once_and_duplicates_are_summed():
    calls = Counter()

    def length(x, t):
        calls["length"] += 1
        return len(x[t])

    def gap(x, t):
        calls["gap"] += 1
        return x[t - 1]

    def f(x, t, previous, label):
        calls["f"] += 1
        return previous is None

    features = [per_label(length), per_label(lambda x, t: {"length": 1}), per_transition(gap), f]
    with pytest.warns(UserWarning, match="More than one feature function returns 'length'"):
        totals = compute_feature_totals(CRF(features), [["a", "bb", "c"]], [[0, 1, 0]])
    assert totals == {
        ("length", 0): 4,
        ("length", 1): 3,
        ("gap=a", 0, 1): 1,
        ("gap=bb", 1, 0): 1,
        "f": 1,
    }
    assert calls == {"length": 3, "gap": 2, "f": 2 + 4 + 4}


def fail_on_bad_token(x, t, *labels):
    return 1 / (x[t] != "bad" or labels == ("a", "a"))


@pytest.mark.parametrize(
    ("feature", "location"),
    [
        (per_label(fail_on_bad_token), r"X\[1\]\[2\]\."),
        (per_transition(fail_on_bad_token), r"X\[1\]\[2\]\."),
        (fail_on_bad_token, r"X\[1\]\[2\] and the labels 'a' and 'b'"),
    ],
)
def test_feature_function_exception_reports_location(feature, location):
    with pytest.raises(ZeroDivisionError, match=f"'fail_on_bad_token', on {location}"):
        CRF(feature).fit([["x"], ["x", "y", "bad"]], [["a"], ["a", "b", "a"]])


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        (
            {},
            [["a"], ["a", "b"]],
            [[0], [0]],
            r"y\[1\] has 1 labels, but X\[1\] has 2 tokens, so position 1",
        ),
        ({}, [["a"], ["b"]], [[0]], "y has labels for 1 sequences, but X has more"),
        ({}, iter([]), [[0]], "X has 0 sequences.* used up"),
        ({}, [[]], [[]], "y holds no label"),
        ({}, [["a"]], [[None]], "y holds no label"),
        ({}, [["a"]], None, "requires y"),
        ({}, ["the", "cat"], [0, 1], r"X\[0\] is 'the', which is no sequence"),
        ({}, [{"a": 1}], [[0]], r"X\[0\] is \{'a': 1\}, which is no sequence"),
        ({}, "text", [[0]], "an entry for each sequence"),
        ({}, [["a", "b"]], ["NN"], r"y\[0\] is 'NN'. Give a list"),
        ({}, [["a", "b"]], [[0, np.nan]], r"y\[0\]\[1\] is nan, .* give None"),
        ({}, [["a", "b"]], [[0, [1]]], r"y\[0\]\[1\] is \[1\], which is not a valid label"),
        ({}, [["a", "b"]], [[0, set()]], r"y\[0\]\[1\] is set\(\), which is not a valid label"),
        (
            {},
            [["a"]] * 3000 + [["a", {"v": np.inf}]],
            [[0]] * 3000 + [[0, 1]],
            r"'v' for X\[3000\]\[1\] is inf",
        ),
        ({}, [[{"v": 10**400}]], [[0]], r"'v' for X\[0\]\[0\] is inf"),
        ({}, [[{"v": object()}]], [[0]], r"'v' for X\[0\]\[0\] .* which is unsupported"),
        (
            {},
            [np.ones((1, 2)), np.array([[1, np.nan]])],
            [[0], [1]],
            r"'x1' for X\[1\]\[0\] is NaN",
        ),
        ({}, [np.ones((1, 2)), np.ones((1, 3))], [[0], [1]], r"X\[1\]\[0\] has shape \(3,\)"),
        ({}, [["<start>"]], [[0]], "named '<start>'.* boundaries=False"),
        (
            {"features": lambda x, t: 1},
            [["a"]],
            [[0]],
            r"cannot be called as f\(x, t, previous, label\)",
        ),
        ({"features": per_label(len)}, [["a"]], [[0]], r"cannot be called as g\(x, t\)"),
        (
            {"features": Template("U:%x[0,1]")},
            [[("a", "b"), ("c",)]],
            [[0, 0]],
            r"Line 1 .* X\[0\]\[1\] is \('c',\)",
        ),
        (
            {"features": Template("U:%x[0,0]")},
            [[{"a": 1}]],
            [[0]],
            r"X\[0\]\[0\] .* tuples of columns",
        ),
        ({"pairs": "some"}, [["a"]], [[0]], "pairs is 'some'"),
        ({"boundaries": "no"}, [["a"]], [[0]], "boundaries is 'no'"),
    ],
)
def test_fit_rejects_invalid_input(settings, X, y, message):
    with pytest.raises(ValueError, match=message):
        CRF(**settings).fit(X, y)


def test_prediction_rejects_invalid_input():
    model = CRF().fit([[{"size": 2}, {"word": "a"}]], [["a", "b"]])
    for X, keywords, message in [
        ([[{"size": "2"}]], {}, "'size' held numbers"),
        ([[{"word": 0}]], {}, "'word' held text"),
        ([[{}]], {"known": [["c"]]}, r"known\[0\]\[0\] is 'c', which is not among"),
        ([[{}]], {"known": [["a", None]]}, r"known\[0\] has 2 labels"),
        ([[{}]], {"offset": [np.zeros((1, 3))]}, r"offset\[0\] has shape \(1, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X, **keywords)
    with pytest.raises(ValueError, match="k is 0"):
        model.predict_top([[{}]], 0)
    with pytest.raises(ValueError, match="for a CRF"):
        MaxEnt(Template("U")).fit(["a"], ["b"])


def test_template_padding_matches_crfpp():
    template = Template(
        "# Words\r\nU0:%x[-2,0]/%x[+1, 1]\n\n  U1:%x[2,0] \nU\nB\nB2:%x[-1,1]>%x[0,0]"
    )
    assert compute_feature_totals(
        CRF(template), [[("é", "D", "spare"), ["b", 7]], []], [["p", "q"], []]
    ) == {
        ("U0:_B-2/7", "p"): 1,
        ("U1:_B+1", "p"): 1,
        ("U", "p"): 1,
        ("U0:_B-1/_B+1", "q"): 1,
        ("U1:_B+2", "q"): 1,
        ("U", "q"): 1,
        ("B2:D>b", "p", "q"): 1,
    }


def test_template_matches_equivalent_feature_function(treebank):
    def get_word(x, t):
        return f"_B{t}" if t < 0 else f"_B+{t - len(x) + 1}" if t >= len(x) else x[t]

    def get_window_features(x, t):
        return [f"U0:{get_word(x, t)}", f"U1:{get_word(x, t - 12)}/{get_word(x, t + 1)}"]

    X, y = (part[:400] for part in treebank)
    template = pickle.loads(pickle.dumps(Template("U0:%x[0,0]\nU1:%x[-12,0]/%x[1,0]\nB")))
    model, function_model = (
        clone(CRF(features)).fit(X, y) for features in (template, per_label(get_window_features))
    )
    assert dict(model.weights_) == dict(function_model.weights_)
    held_out = [[], *treebank[0][400:1000], []]
    assert model.predict(held_out) == function_model.predict(held_out)
    assert list(chain.from_iterable(model.predict([x]) for x in X)) == function_model.predict(X)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("X1:%x[0,0]", "Start it with U, B or #"),
        ("*:%x[0,0]", "Wapiti's"),
        ("U1:%X[0,0]", "Only %x"),
        ('U1:%t[0,0,"^a"]', "Only %x"),
        ("U1:%x[0]", "Write each macro"),
        ("U1:%x[0,-1]", "Write each macro"),
        ("B1:%x[0,0", "Write each macro"),
        ("U1:100%", "Write each macro"),
        ("U1:%x[-99999,0]", "at most 10,000"),
    ],
)
def test_invalid_template_reports_line_number(line, hint):
    with pytest.raises(ValueError, match=f"Line 3 of the template .*{hint}"):
        Template(f"U0:%x[0,0]\n\n{line}\nB")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_template_read_handles_encodings_and_newlines(tmp_path, encoding, newline):
    (tmp_path / "template").write_bytes(f"# Début{newline}Uété:%x[0,0]{newline}B".encode(encoding))
    assert compute_feature_totals(CRF(Template.read(tmp_path / "template")), [["a"]], [[0]]) == {
        ("Uété:a", 0): 1
    }


def test_frame_sequence_encodes_categories_and_missing_values():
    frame = pd.DataFrame({"c": pd.Categorical([1, None]), "w": [None, "a"], "n": [2, 3]})
    assert compute_feature_totals(CRF(), [frame], [[0, 1]]) == {
        ("c=1", 0): 1,
        ("w=missing", 0): 1,
        ("n", 0): 2,
        ("c=missing", 1): 1,
        ("w=a", 1): 1,
        ("n", 1): 3,
    }
    with pytest.raises(ValueError, match=r"'n' for X\[0\]\[1\] is NaN"):
        CRF().fit([frame.assign(n=[2, None])], [[0, 1]])


def test_single_sequence_is_rejected_as_batch():
    model = CRF(Template("U:%x[0,0]"))
    assert model.fit(["ab"], [[0, 1]]).predict(["ab"]) == [[0, 1]]
    with pytest.raises(ValueError, match=r"give \[sequence\]"):
        model.fit([["Ada", "left"]], [[0, 1]]).predict(["Ada", "left"])


def test_token_format_mismatch_is_reported():
    forms = [[{"word": "a"}], ["a"], np.ones((1, 2)), [{"vec": np.ones(2)}]]
    for training_sequence, test_sequence in permutations(forms, 2):
        with pytest.warns(UserWarning, match="No feature of X has a weight"):
            CRF().fit([training_sequence], [[0]]).predict([test_sequence])
    assert CRF().fit([forms[0]], [[0]]).predict([[{"new": 1}], [{}]]) == [[0], [0]]
    with pytest.raises(ValueError, match="has 5 numbers, but had 3"):
        CRF().fit([sparse.eye_array(3)], [[0, 1, 2]]).predict([sparse.eye_array(5)])


def test_labels_outside_int64_range_remain_integers():
    assert list(map(repr, CRF().fit([["a", "b"]], [[2**63, -1]]).classes_)) == ["-1", repr(2**63)]
