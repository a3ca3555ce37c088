"""On a free-threaded build, the Python feature extractor matches the native extractor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from maxent import CRF, HMM, per_label
from maxent.features import native_extractor

WORDS = [["the", "dog", "runs"], ["a", "café", "opens"], ["dogs", "run"]]
TAGS = [["D", "N", "V"], ["D", "N", "V"], ["N", "V"]]
TOKEN_FORMS = {
    "strings": str,
    "lists": lambda word: [word, f"end={word[-1]}"],
    "dicts": lambda word: {"word": word, "size": len(word), "s": word[-1] == "s", "none": None},
}


def disable_native_extractor(monkeypatch):
    monkeypatch.setattr(native_extractor, "_FREE_THREADED", True)
    monkeypatch.delattr(native_extractor, "_extract_rows")


def assert_same_model(actual, expected, X):
    assert dict(actual.weights_) == pytest.approx(dict(expected.weights_), abs=1e-6)
    assert actual.predict(X) == expected.predict(X) == TAGS
    assert_allclose(*(np.vstack(model.predict_proba(X)) for model in (actual, expected)), atol=1e-6)


@pytest.mark.parametrize("form", TOKEN_FORMS)
@pytest.mark.parametrize("from_function", [False, True])
def test_crf_does_not_need_the_native_extractor(form, from_function, monkeypatch):
    convert = TOKEN_FORMS[form]
    features = per_label(lambda x, t: convert(x[t])) if from_function else None
    X = WORDS if from_function else [list(map(convert, words)) for words in WORDS]
    expected = CRF(features, tol=1e-12).fit(X, TAGS)
    disable_native_extractor(monkeypatch)
    assert_same_model(CRF(features, tol=1e-12).fit(X, TAGS), expected, X)


def test_hmm_does_not_need_the_native_extractor(monkeypatch):
    expected = HMM().fit(WORDS, TAGS)
    disable_native_extractor(monkeypatch)
    assert_same_model(HMM().fit(WORDS, TAGS), expected, WORDS)


def test_frozendict_tokens_are_read_as_dicts():
    X = [list(map(TOKEN_FORMS["dicts"], words)) for words in WORDS]
    frozen = [list(map(frozendict, tokens)) for tokens in X]
    assert_same_model(CRF(tol=1e-12).fit(frozen, TAGS), CRF(tol=1e-12).fit(X, TAGS), frozen)
