"""Model files: round trips, files from earlier releases, and corruption."""

import copy
import errno
import json
import os
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import maxent
from maxent import (
    CRF,
    HMM,
    SGD,
    ConditionalLogit,
    CrossValidated,
    Distribution,
    Graph,
    GraphCRF,
    LogisticRegression,
    MaxEnt,
    ModelFileError,
    NaiveBayes,
    Template,
    WordFeatures,
    Words,
    per_label,
    per_transition,
)
from maxent.serialization import archive

MODEL_DIRECTORY = Path(__file__).parents[1] / "data" / "models"
TEXTS = ["cheap pills now", "lunch at noon", "Cheap wätches", "noon meeting, not cheap"]
TOKENS = [[("Ann", "N"), ("Lee", "N"), ("ran", "V")], [("in", "P"), ("Zürich", "N")]]
TAGS = [["B-PER", "I-PER", "O"], ["O", "B-LOC"]]
FRAME = pd.DataFrame(
    {"age": [31, None, 58, 44], "zip": [7, 7, 9, 9], "home": list("roro"), "note": TEXTS}
)
CHOICE_ARGUMENTS = {"groups": [0, 0, 0, 1, 1, 2, 2, 2], "alternatives": list("abcababc")}
ROWS = pd.DataFrame({"cost": [1.0, 2, 4, 3, 1, 2, 2, 5], "age": [1, 1, 1, 2, 2, 4, 4, 4]})


# Stored model files record the names and fingerprints of these functions: do not edit them.
def longer(text, label):
    return len(text) / 10 * label[1]


def options(text):
    return [("a", 0), ("b", 1.5)] + [("c", True)] * ("cheap" in text)


def same_case(x, t):
    return x[t][0].istitle() == x[t - 1][0].istitle()


def allowed(previous, label):
    return label != "I-PER" or previous == "B-PER"


def after(x, t, previous, label):
    return previous == label


# Each case is (model, fit arguments, functions to pass to load() because files store no code).
CASES = {
    "words": (MaxEnt(Words(2), l1=0.3, l2=0.1), (TEXTS, [True, False, True, False]), {}),
    "candidates": (
        MaxEnt([longer, per_label(Words())], candidates=options, l2={"longer": 2}),
        (TEXTS, [("c", True), ("a", 0), ("b", 1.5), ("a", 0)]),
        {"features": longer, "candidates": options},
    ),
    "frame": (
        LogisticRegression(
            categorical={"zip": 9}, text="note", class_weight={"NA": 2}, reference="b"
        ),
        (FRAME, ["NA", "007", "b", "b"]),
        {},
    ),
    "sparse": (
        LogisticRegression(l1=0.1, bounds=(-np.inf, np.full(500, 0.25)), threshold=0.4),
        (sparse.eye_array(4, 500, format="csr"), np.array([1, -1, 1, -1], np.int8)),
        {},
    ),
    "choices": (
        ConditionalLogit(constants=True, per_alternative=["age"], l2=0.5),
        (ROWS, [2, 1, 1, 1, 3, 1, 0, 2], *CHOICE_ARGUMENTS.values()),
        {},
    ),
    "distribution": (Distribution(l2=0.1), (FRAME[["zip", "home"]], None, [1, 2, 3, 5]), {}),
    "graph": (
        GraphCRF(symmetric=True),
        ([Graph(x, [(0, 1)] * 2, ["near", {"far": 0.5}]) for x in TOKENS], TAGS),
        {},
    ),
    "bayes": (NaiveBayes(Words()), (TEXTS, list("abab")), {}),
    "markov": (HMM(), (TOKENS, TAGS), {}),
    "template": (CRF(Template("U0:%x[0,0]\nB1:%x[0,1]"), l1=0.2), (TOKENS, TAGS), {}),
    "chain": (
        CRF([WordFeatures(2), per_transition(same_case), after], constraints=allowed),
        (TOKENS, TAGS),
        {"features": [after, per_transition(same_case)]},
    ),
}


def compute_outputs(model, X, y, *rest):
    if isinstance(model, Distribution):
        return np.append(model.probabilities_, model.probabilities(X)).tolist()
    return np.concatenate(list(map(np.ravel, model.predict_log_proba(X, *rest)))).tolist()


def get_nonzero_weights(model):
    return {name: weight for name, weight in model.weights_.items() if weight}


@pytest.mark.parametrize("case", CASES)
def test_save_and_load_round_trip(case, tmp_path):
    model, data, functions = CASES[case]
    model = copy.deepcopy(model).fit(*data)
    model.save(tmp_path / "first")
    loaded = maxent.load(tmp_path / "first", **functions)
    assert type(loaded) is type(model)
    assert compute_outputs(loaded, *data) == compute_outputs(model, *data)
    assert get_nonzero_weights(loaded) == get_nonzero_weights(model)
    assert repr(loaded.classes_) == repr(model.classes_)
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
    if isinstance(model, NaiveBayes | HMM):
        return
    assert (loaded.report_, loaded.objective_) == (model.report_, model.objective_)
    refitted = pickle.loads(pickle.dumps(loaded)).set_params(warm_start=True).fit(*data)
    assert refitted.report_.n_iter == 0
    assert refitted.objective_ == pytest.approx(model.objective_)


@pytest.mark.parametrize(
    "path", sorted(MODEL_DIRECTORY.glob("*/*.maxent")), ids=lambda path: path.stem
)
def test_files_of_every_format_version_load(path):
    _, data, functions = CASES[path.stem]
    expected = json.loads(path.with_name("outputs.json").read_text())[path.stem]
    assert_allclose(compute_outputs(maxent.load(path, **functions), *data), expected, rtol=1e-12)


def test_every_case_has_a_file_in_the_current_format():
    assert {
        path.stem for path in (MODEL_DIRECTORY / str(archive.FORMAT_VERSION)).glob("*.maxent")
    } == set(CASES)


def test_from_weights_cross_validated_and_incremental_models_round_trip(heart, tmp_path):
    path, (X, y) = tmp_path / "model", heart
    from_weights = LogisticRegression.from_weights({"x0": 1, "x12": 2, "intercept": -1})
    for model in from_weights, CrossValidated(LogisticRegression(), values=[1, 9]).fit(X, y):
        model.save(path)
        assert np.array_equal(maxent.load(path).predict_proba(X), model.predict_proba(X))
    incremental = LogisticRegression(solver=SGD(batch_size=7)).partial_fit(X, y)
    incremental.save(path)
    assert maxent.load(path).partial_fit(X, y).weights_ == incremental.partial_fit(X, y).weights_


def test_zero_weights_are_not_stored(treebank, banking, tmp_path):
    sentences = treebank[0][:100], treebank[1][:100]
    frame = pd.DataFrame({"query": banking[0], "zero": 0}), banking[1]
    for model, data in (
        (CRF(WordFeatures()), sentences),
        (MaxEnt(Words(2)), banking),
        (LogisticRegression(text=0), frame),
    ):
        model.set_params(l1=3).fit(*data).save(tmp_path / "model")
        assert (tmp_path / "model").stat().st_size < 6_000 + 40 * len(get_nonzero_weights(model))
        assert len(get_nonzero_weights(model)) < len(model.weights_) / 20
        assert compute_outputs(maxent.load(tmp_path / "model"), *data) == compute_outputs(
            model, *data
        )


def test_missing_functions_are_named():
    for functions, message in (
        ({}, "'longer', 'candidates=options'"),
        ({"features": per_label(longer), "candidates": options}, "functions 'longer', and"),
        ({"features": after, "candidates": options}, "functions 'longer', and"),
    ):
        with pytest.raises(ModelFileError, match=message):
            maxent.load(MODEL_DIRECTORY / "1/candidates.maxent", **functions)
    with pytest.raises(ModelFileError, match="takes no feature functions"):
        maxent.load(MODEL_DIRECTORY / "1/frame.maxent", after)


def test_failed_save_preserves_the_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(ValueError, match="not fitted"):
        MaxEnt().save(path)
    with pytest.raises(ValueError, match=r"label frozenset.* cannot be saved"):
        MaxEnt().fit(["a", "b"], [frozenset("a"), frozenset("b")]).save(path)

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model'"):
        MaxEnt().fit(["a", "b"], [0, 1]).save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_save_preserves_symlink_and_file_mode(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    MaxEnt().fit(["a", "b"], [0, 1]).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert maxent.load(path).predict(["b"]).tolist() == [1]


def test_every_truncation_and_every_altered_byte_is_rejected(tmp_path):
    content, path = (MODEL_DIRECTORY / "1/words.maxent").read_bytes(), tmp_path / "model"
    for offset in range(len(content)):
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :],
        ):
            path.write_bytes(corrupted)
            with pytest.raises(ModelFileError):
                maxent.load(path)


def test_newer_format_pickle_and_compressed_archive_are_rejected(tmp_path, monkeypatch):
    model, path = MaxEnt().fit(["a", "b"], [0, 1]), tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        model.save(path)
    with pytest.raises(ModelFileError, match=r"format 99, which is newer.*Upgrade"):
        maxent.load(path)
    path.write_bytes(pickle.dumps(model))
    with pytest.raises(ModelFileError, match="not a model file"):
        maxent.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as compressed:
        compressed.writestr("model.json", bytes(10**7))
    with pytest.raises(ModelFileError, match="compressed"):
        maxent.load(path)


def iterate_entries(container):
    keys = (
        container
        if isinstance(container, dict)
        else range(len(container))[:3]
        if isinstance(container, list)
        else ()
    )
    for key in keys:
        yield container, key
        yield from iterate_entries(container[key])


def generate_mutations(value):
    yield from (None, -1, 10**15, "x", [], True)
    if isinstance(value, list):
        yield from (value[:-1], value + value[:1])
    if isinstance(value, np.ndarray):
        yield from (value[:-1], value[::-1], value[None], value * np.nan, value + np.uint8(99))
        yield from (np.zeros_like(value), value.astype(np.int64) + 2**40)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_inconsistent_file_is_rejected_or_predicts_without_nan(case, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    (model, data, functions), path, rejected_count = CASES[case], tmp_path / "model", 0
    copy.deepcopy(model).fit(*data).save(path)
    with archive.open_archive(path) as document:
        del document["format"]
    for container, key in list(iterate_entries(document)):
        for value in generate_mutations(original := container[key]):
            container[key] = value
            try:
                archive.write_archive(path, document)
            except ValueError:
                continue
            try:
                model = maxent.load(path, **functions)
            except ModelFileError:
                rejected_count += 1
                continue
            with suppress(ValueError):
                assert not np.isnan(compute_outputs(model, *data)).any()
        container[key] = original
    assert rejected_count > 200
