"""Generators that overwrite mutable objects nested in the inputs that they yield."""

from collections import UserDict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from maxent import CRF, CrossValidated, Distribution, MaxEnt, per_label
from maxent.features.input_copier import MAX_NESTED_SIZE, InputCopier

NUMBERS = [0.5, -1.0, 2.0, -0.3, 1.0, -2.0, 0.1, 0.7]
LABELS = ["a", "b", "a", "a", "b", "b", "b", "a"]
Pair = namedtuple("Pair", "values index")


@dataclass(frozen=True, slots=True)
class Record:
    values: object


LAYOUTS = {
    "tuple": (lambda buffer: (buffer, 0), lambda x: x[0]),
    "namedtuple": (lambda buffer: Pair(buffer, 0), lambda x: x.values),
    "nested": (lambda buffer: {"outer": [{"inner": buffer}]}, lambda x: x["outer"][0]["inner"]),
    "UserDict": (lambda buffer: UserDict(key=buffer), lambda x: x["key"]),
    "proxy": (lambda buffer: MappingProxyType({"key": buffer}), lambda x: x["key"]),
    "dataclass": (Record, lambda x: x.values),
    "namespace": (lambda buffer: SimpleNamespace(values=buffer), lambda x: x.values),
}


def generate_inputs(wrap, buffer):
    for number in NUMBERS:
        buffer[0] = number
        yield wrap(buffer)


def compute_features(x):
    return {"value": x[0][0]}


@pytest.mark.parametrize("buffer", [[0.0], np.zeros(1), deque([0.0]), {0: 0.0}], ids=type)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nested_buffer_is_copied(layout, buffer):
    wrap, unwrap = LAYOUTS[layout]
    model = MaxEnt(lambda x, label: unwrap(x)[0] * (label == "a"))
    inputs = [wrap([number]) for number in NUMBERS]
    expected = model.fit(inputs, LABELS).predict_proba(inputs)
    model.fit(generate_inputs(wrap, buffer), LABELS)
    assert_allclose(model.predict_proba(generate_inputs(wrap, buffer)), expected)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: CrossValidated(MaxEnt(per_label(compute_features)), cv=2).fit(X, LABELS),
        lambda X: CRF(per_label(lambda x, t: compute_features(x[t]))).fit([X], [LABELS]),
        lambda X: Distribution(compute_features).fit(X, targets={"value": 0.5}),
    ],
)
def test_other_models_copy_nested_buffers(fit):
    expected = fit([([number], 0) for number in NUMBERS]).weights_
    actual = fit(generate_inputs(LAYOUTS["tuple"][0], [0.0])).weights_
    assert_allclose(np.asarray(actual), np.asarray(expected))


def test_unchanged_and_large_members_are_shared():
    small, array, large, cycle = [["a"], ["b"]], np.ones(9), [0] * (MAX_NESTED_SIZE + 1), []
    cycle.append(cycle)
    first, second = map(InputCopier(), [(small, array, large, cycle, i) for i in range(2)])
    assert first[0] is second[0] is not small and first[1] is second[1] is not array
    assert first[2] is second[2] is large and first[3] is cycle


class Row:
    """An input that is hashed by identity."""

    def __init__(self, values):
        self.values = values


def generate_same_row():
    row = Row(None)
    for number in NUMBERS:
        row.values = [number]
        yield row


LARGE_SIZE = MAX_NESTED_SIZE + 1
UNCOPIED_INPUT_GENERATORS = {
    "same object": generate_same_row,
    "same object and buffer": lambda: (row for row in [Row([0.0])] for row.values[0] in NUMBERS),
    "new object": lambda: generate_inputs(Row, [0.0]),
    "nested object": lambda: generate_inputs(lambda buffer: Record(Row(buffer)), np.zeros(1)),
    "large list": lambda: generate_inputs(Record, [0.0] * LARGE_SIZE),
    "large view": lambda: generate_inputs(lambda buffer: Record(buffer[:]), np.zeros(LARGE_SIZE)),
}


def read_number(x):
    while hasattr(x, "values"):
        x = x.values
    return x[0]


def extract_number_features(x):
    return {"value": read_number(x)}


def compute_joint_feature(x, label):
    return read_number(x) * (label == "a")


@pytest.mark.parametrize("kind", UNCOPIED_INPUT_GENERATORS)
@pytest.mark.parametrize(
    "model",
    [
        MaxEnt(per_label(extract_number_features)),
        MaxEnt(compute_joint_feature),
        MaxEnt(
            compute_joint_feature, candidates=lambda x: ["a", "b"] + ["c"] * int(read_number(x) > 0)
        ),
    ],
)
def test_maxent_extracts_features_before_advancing_iterator(model, kind):
    inputs = [[number] for number in NUMBERS]
    expected = np.concatenate(model.fit(inputs, LABELS).predict_proba(inputs))
    model.fit(UNCOPIED_INPUT_GENERATORS[kind](), LABELS)
    assert_allclose(
        np.concatenate(model.predict_proba(UNCOPIED_INPUT_GENERATORS[kind]())), expected
    )


def test_exception_on_iterator_input_propagates_unless_sample_weight_is_zero():
    inputs, labels = [Row([1.0]), Row([]), Row([-1.0])], ["a", "c", "b"]
    with pytest.raises(IndexError, match=r"'compute_joint_feature', on X\[1\]"):
        MaxEnt(compute_joint_feature).fit(iter(inputs), labels)
    with pytest.raises(
        ValueError, match=r"'extract_number_features' cannot be called as f\(x, y\)"
    ):
        MaxEnt(extract_number_features).fit(iter(inputs), labels)
    model = MaxEnt(compute_joint_feature).fit(iter(inputs), labels, [1, 0, 1])
    assert model.weights_ == MaxEnt(compute_joint_feature).fit(inputs[::2], labels[::2]).weights_


@pytest.mark.parametrize("kind", UNCOPIED_INPUT_GENERATORS)
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: MaxEnt(compute_joint_feature).fit(X, iter(LABELS)),
        lambda X: CrossValidated(MaxEnt(compute_joint_feature), cv=2).fit(X, LABELS),
        lambda X: CRF(per_label(lambda x, t: extract_number_features(x[t]))).fit([X], [LABELS]),
        lambda X: Distribution(extract_number_features).fit(X, targets={"value": 0.5}),
    ],
)
def test_mutating_stored_uncopied_input_raises(fit, kind):
    with pytest.raises(ValueError, match="An iterator of inputs reused the same"):
        fit(UNCOPIED_INPUT_GENERATORS[kind]())


def test_mutation_near_end_of_iterator_raises():
    def generate_points(row):
        for index in range(30):
            row.values[0] = index // 25
            yield row

    with pytest.raises(ValueError, match="reused the same list"):
        Distribution(extract_number_features).fit(generate_points(Row([0])), counts=[1] * 30)


def test_appending_to_shared_object_is_allowed():
    def generate_points(corpus):
        for index, number in enumerate(NUMBERS):
            corpus.values.append(number)
            yield corpus, index

    model = Distribution(lambda x: x[0].values[x[1]]).fit(generate_points(Row([])), [0.5])
    assert_allclose(model.probabilities_ @ NUMBERS, 0.5, rtol=1e-5)
