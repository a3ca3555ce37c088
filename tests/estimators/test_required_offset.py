"""A model that was fitted with an offset rejects calls that omit it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import maxent
from maxent import (
    CRF,
    ConditionalLogit,
    CrossValidated,
    Graph,
    GraphCRF,
    LogisticRegression,
    MaxEnt,
)

X8, Y8, OFFSET = np.arange(8.0)[:, None], np.array([0, 0, 1, 0, 1, 0, 1, 1]), np.sin(range(8))
TOKENS, TAGS = [[{"w": "a"}, {"w": "b"}], [{"w": "b"}, {"w": "b"}]], [["A", "B"], ["B", "A"]]
CASES = {
    "logistic": (LogisticRegression, X8, Y8, OFFSET, {}),
    "maxent": (MaxEnt, X8, Y8, OFFSET, {}),
    "choices": (ConditionalLogit, X8, [1, 0, 0, 1] * 2, OFFSET, {"groups": np.arange(8) // 2}),
    "chain": (CRF, TOKENS, TAGS, OFFSET.reshape(2, 2, 2), {}),
    "graph": (GraphCRF, [Graph(x, [(0, 1)]) for x in TOKENS], TAGS, OFFSET.reshape(2, 2, 2), {}),
}
MESSAGE = "fitted with an offset.*offset=0"


@pytest.mark.parametrize("case", CASES)
def test_every_method_requires_the_offset(case, tmp_path):
    model_class, X, y, offset, arguments = CASES[case]
    fitted = model_class().fit(X, y, offset=offset, **arguments)
    fitted.save(tmp_path / "model.maxent")
    calls = dict.fromkeys(["predict", "predict_proba", "predict_log_proba", "entropy"], (X,))
    calls |= {"decision_function": (X,), "predict_top": (X, 2), "sample": (X, 0)}
    calls |= dict.fromkeys(["score", "log_likelihood", "model_expectation"], (X, y))
    for model in fitted, maxent.load(tmp_path / "model.maxent"), pickle.loads(pickle.dumps(fitted)):
        for name in filter(lambda name: hasattr(model, name), calls):
            method = getattr(model, name)
            with pytest.raises(ValueError, match=MESSAGE):
                method(*calls[name], **arguments)
            result = method(*calls[name], offset=0, **arguments)
            expected = method(*calls[name], offset=0 * offset, **arguments)
            if name == "predict_top":
                result, expected = (
                    [p for _, p in top_paths[0]] for top_paths in (result, expected)
                )
            (assert_equal if name in ("predict", "sample") else assert_allclose)(result, expected)
        for method in model.summary, model.feature_table, model.objective:
            with pytest.raises(ValueError, match=MESSAGE):
                method(X, y, **arguments)
        x = X[:2] if case == "choices" else X[0]
        with pytest.raises(ValueError, match=MESSAGE):
            model.explain(x)
        assert len(model.explain(x, offset=0).columns) == 3
    assert len(fitted.fit(X, y, **arguments).predict(X, **arguments)) == len(X)


def test_partial_fit_cross_validation_and_callbacks():
    online = LogisticRegression().partial_fit(X8, Y8, offset=OFFSET)
    with pytest.raises(ValueError, match=MESSAGE):
        online.partial_fit(X8, Y8)
    models = [online.partial_fit(X8, Y8, offset=0)]
    models.append(CrossValidated(LogisticRegression(), cv=2).fit(X8, Y8, offset=OFFSET))
    LogisticRegression(callback=lambda state: models.append(state.model)).fit(X8, Y8, None, OFFSET)
    assert len(models) > 2
    for model in models:
        with pytest.raises(ValueError, match=MESSAGE):
            model.predict_proba(X8)
        assert model.predict_proba(X8, OFFSET).shape == (8, 2)


def test_subclass_may_compute_the_offset():
    class WithExposure(LogisticRegression):
        def predict_proba(self, X, offset=None):
            return super().predict_proba(X, np.sin(X[:, 0]))

    model = WithExposure().fit(X8, Y8, offset=OFFSET)
    expected = LogisticRegression().fit(X8, Y8, offset=OFFSET).predict_proba(X8, OFFSET)
    assert_allclose(model.predict_proba(X8), expected)
