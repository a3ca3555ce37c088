"""Pickles: versioned state that names no internal module."""

import copy
import pickle
import pickletools
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest
from sklearn.base import clone
from test_model_files import CASES, TEXTS, compute_outputs

import maxent
from maxent import SGD, CrossValidated, LogisticRegression, MaxEnt, Words, per_label
from maxent.serialization import pickling


def round_trip(model, dumps=pickle.dumps):
    """Return the unpickled `model`, after checking that its pickle names no internal module."""
    content = dumps(model)
    strings = [argument for _, argument, _ in pickletools.genops(content) if type(argument) is str]
    assert [string for string in strings if "maxent." in string] == []
    return pickle.loads(content)


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_restores_the_whole_state(case, tmp_path):
    unfitted, data, functions = CASES[case]
    assert repr(round_trip(unfitted)) == repr(unfitted)
    fitted = clone(unfitted).fit(*data)
    fitted.save(tmp_path / "original")
    for model in fitted, maxent.load(tmp_path / "original", **functions):
        expected = compute_outputs(model, *data)
        restored = round_trip(model)
        assert type(restored) is type(model) and vars(restored).keys() <= vars(model).keys()
        assert compute_outputs(restored, *data) == expected
        assert list(restored.weights_.items()) == list(model.weights_.items())
        restored.save(tmp_path / "restored")
        assert (tmp_path / "restored").read_bytes() == (tmp_path / "original").read_bytes()


def test_a_search_shares_its_names_with_the_best_model():
    search = CrossValidated(MaxEnt(Words()), values=[1, 9], cv=2)
    assert repr(round_trip(search)) == repr(search)
    restored = round_trip(search.fit(TEXTS, list("abab")))
    assert restored.path_ == search.path_ and restored.weights_ == search.weights_
    assert all(vector.names is restored.model_.weights_.names for vector in restored.path_)


def test_arbitrary_labels_lambdas_and_parameter_objects_are_kept():
    labels = [frozenset("a"), frozenset("b")] * 2
    model = MaxEnt({"size": per_label(lambda text: len(text) / 10)}).fit(TEXTS, labels)
    model.set_params(prior_mean=model.weights_, solver=SGD(batch_size=3))
    other = clone(model)
    restored = round_trip(model, cloudpickle.dumps)
    assert np.array_equal(restored.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert restored.classes_.tolist() == labels[:2] and restored.solver == model.solver
    assert round_trip(other, cloudpickle.dumps).prior_mean == model.weights_


def test_the_type_of_a_key_without_weights_is_kept():
    model = MaxEnt(min_count=2).fit([{"a": 1.0, "rare": 2.0}, {"a": 2.0}], [0, 1])
    assert round_trip(model)._space.attributes.value_types.numeric_keys == {"a", "rare"}


class LockedRegression(LogisticRegression):
    def __getstate__(self):
        return {name: value for name, value in super().__getstate__().items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


def test_a_subclass_keeps_its_attributes_and_state_methods():
    model = LockedRegression(fit_intercept=np.True_).fit([[0.0], [1.0]], [0, 1])
    model.lock, model.references = threading.Lock(), [model]
    for restored in round_trip(model), copy.deepcopy(model):
        assert type(restored) is LockedRegression and restored.references[0] is restored
        assert restored.lock is not model.lock and restored.weights_ == model.weights_


def test_copies_do_not_export_the_state(monkeypatch):
    model = MaxEnt(Words()).fit(TEXTS, list("abab"))
    monkeypatch.delattr(pickling, "export_space")
    assert copy.copy(model)._space is model._space
    assert copy.deepcopy(model).weights_ == model.weights_


def test_a_newer_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "PICKLE_VERSION", 99)
        content = pickle.dumps(MaxEnt())
    with pytest.raises(pickle.UnpicklingError, match=r"version 99.*up to 1\. Upgrade"):
        pickle.loads(content)


@pytest.mark.parametrize(
    "expression",
    ["__import__('maxent').load('model')", "__import__('pickle').load(open('pickle', 'rb'))"],
)
def test_a_new_process_restores_a_model(expression, tmp_path):
    model = MaxEnt(Words()).fit(TEXTS, list("abab"))
    model.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    command = [sys.executable, "-c", f"print(dict({expression}.weights_))"]
    output = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    assert output.strip() == str(dict(model.weights_))


def test_the_private_attributes_are_those_of_this_version():
    """Their names are stored, so renaming one needs a new `PICKLE_VERSION` and a conversion."""
    models = [clone(model).fit(*data) for model, data, _ in CASES.values()]
    names = {name for model in models for name in model.__getstate__() if name.startswith("_")}
    assert names == {
        "_fitted_features",
        "_pruned_state",
        "_requires_offset",
        "_scorer",
        "_space",
        "_training_counts",
    }


def test_a_feature_name_with_a_surrogate_pair_survives():
    X = [{"\ud83d\ude00": 1}, {"b": 1}]
    model = MaxEnt().fit(X, [0, 1])
    assert list(pickle.loads(pickle.dumps(model)).weights_) == list(model.weights_)


def test_weights_cannot_be_assigned():
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    with pytest.raises(AttributeError, match="from_weights"):
        model.weights_ = model.weights_
