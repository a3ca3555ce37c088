"""Models that read frames row by row match columns to the training columns by name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import maxent
from maxent import CRF, Distribution, Graph, GraphCRF, MaxEnt, Template, WordFeatures, per_label

COLUMNS = {"word": ["a", "b", "a"], "tag": ["x", "x", "y"]}
REORDERED = dict(reversed(COLUMNS.items()))
RENAMED = {"token": COLUMNS["word"], "tag": COLUMNS["tag"]}
LABELS = ["A", "B", "A"]


def get_first_cell(x, t):
    return np.asarray(x)[t, 0]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "features", [None, Template("U:%x[0,0]"), WordFeatures(2), per_label(get_first_cell)], ids=repr
)
def test_crf_matches_columns_by_name(features, make_frame, tmp_path):
    model = CRF(features).fit([make_frame(COLUMNS), make_frame(REORDERED)], [LABELS] * 2)
    expected = CRF(features).fit([make_frame(COLUMNS)] * 2, [LABELS] * 2)
    assert model.weights_ == expected.weights_
    model.save(tmp_path / "model")
    for copy in model, pickle.loads(pickle.dumps(model)), maxent.load(tmp_path / "model", features):
        for columns in REORDERED, {"id": [1, 2, 3]} | COLUMNS:
            assert_allclose(
                copy.predict_proba([make_frame(columns)]),
                expected.predict_proba([make_frame(COLUMNS)]),
            )
        with pytest.raises(ValueError, match=r"X\[1\] lacks the columns 'word'.*'token'"):
            copy.predict([make_frame(COLUMNS), make_frame(RENAMED)])


def test_unused_columns_are_optional_at_prediction():
    training_frame = pd.DataFrame(COLUMNS | {"label": LABELS})
    for features in Template("U:%x[0,0]"), per_label(get_first_cell):
        model = CRF(features).fit([training_frame], [LABELS])
        assert model.predict([pd.DataFrame(COLUMNS)]) == [LABELS]


def test_template_reads_unnamed_columns_by_index():
    named_frame, unnamed_frame = (
        pd.DataFrame(COLUMNS),
        pd.DataFrame(pd.DataFrame(COLUMNS).to_numpy()),
    )
    for training_frame, test_frame in (named_frame, unnamed_frame), (unnamed_frame, named_frame):
        assert CRF(Template("U:%x[0,0]")).fit([training_frame], [LABELS]).predict([test_frame]) == [
            LABELS
        ]


def test_inconsistent_training_columns_are_reported():
    frames = [pd.DataFrame(COLUMNS), pd.DataFrame(RENAMED)]
    with pytest.warns(UserWarning, match="Only some training frames have .*'token', 'word'"):
        model = CRF().fit(frames, [LABELS] * 2)
    assert model.predict(frames) == [LABELS] * 2
    with pytest.raises(ValueError, match=r"X\[1\] lacks the columns 'word'"):
        CRF(Template("U:%x[0,0]")).fit(frames, [LABELS] * 2)


def test_graph_crf_matches_node_and_edge_columns_by_name(tmp_path):
    def make_graph(nodes, edges):
        return Graph(pd.DataFrame(nodes), [(0, 1), (1, 2), (0, 2)], pd.DataFrame(edges))

    GraphCRF().fit([make_graph(COLUMNS, COLUMNS)], [LABELS]).save(tmp_path / "model")
    model = maxent.load(tmp_path / "model")
    assert model.predict([make_graph(REORDERED, REORDERED)]) == [LABELS]
    with pytest.raises(ValueError, match=r"X\[0\].nodes lacks the columns 'word'"):
        model.predict([make_graph(RENAMED, COLUMNS)])
    with pytest.raises(ValueError, match=r"X\[0\].edge_features lacks the columns 'word'"):
        model.predict([make_graph(COLUMNS, RENAMED)])


def test_row_feature_function_requires_training_columns():
    frame, renamed = pd.DataFrame(COLUMNS), pd.DataFrame(RENAMED)
    with pytest.raises(ValueError, match="X lacks the columns 'word'"):
        MaxEnt(per_label(dict)).fit(frame, LABELS).predict(renamed)
    with pytest.raises(ValueError, match="support lacks the columns 'word'"):
        Distribution(dict, l2=1).fit(frame, counts=[1, 2, 3]).probabilities(renamed)


def test_maxent_drops_incomplete_rows_without_a_penalty(tmp_path):
    frame = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5, 6, 7, np.nan]})
    y = [0, 0, 1, 0, 1, 0, 1, 1, 1]
    with pytest.warns(UserWarning, match="Dropped 1 row"):
        automatic = MaxEnt(class_prior=True, l2=0).fit(frame, y)
    explicit = MaxEnt(class_prior=True, l2=0, missing="drop").fit(frame.to_numpy(), y)
    automatic.save(tmp_path / "model")
    for model in automatic, explicit, maxent.load(tmp_path / "model"):
        weights = np.asarray(model.weights_)
        assert (weights[1] - weights[0], model.dropped_count_) == (pytest.approx(0.594084, 1e-4), 1)
    assert automatic.log_likelihood(frame, y) == pytest.approx(-automatic.objective_)
    assert ("x=missing", 1) in MaxEnt().fit(frame, y).weights_
    with pytest.raises(ValueError, match="missing is 'drop'"):
        MaxEnt(per_label(dict), missing="drop").fit(frame, y)
