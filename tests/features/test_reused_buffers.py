"""Feature functions and generators that reuse one mutable buffer for successive values."""

from collections import UserDict
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from maxent import (
    CRF,
    HMM,
    Distribution,
    Graph,
    GraphCRF,
    MaxEnt,
    NaiveBayes,
    Template,
    per_label,
    per_transition,
)

NUMBERS, LABELS = [1, 2, 3, 5], [0, 1, 0, 1]
SEQUENCES, TAGS = [[1, 2], [3, 5], [2, 1]], [["a", "b"], ["b", "b"], ["b", "a"]]


def create_buffers():
    return SimpleNamespace(dict={}, user_dict=UserDict(), list=[], set=set(), array=np.zeros(3))


def fill_buffers(buffers, number):
    buffers.dict["n"] = buffers.user_dict["n"] = buffers.array[:] = number
    buffers.list[:] = [str(number)]
    buffers.set.clear()
    buffers.set.add(number)
    return buffers


VIEWS = {
    "dict": lambda buffers: buffers.dict,
    "UserDict": lambda buffers: buffers.user_dict,
    "proxy": lambda buffers: MappingProxyType(buffers.dict),
    "list": lambda buffers: buffers.list,
    "set": lambda buffers: buffers.set,
    "array view": lambda buffers: buffers.array[:2],
    "nested dict": lambda buffers: {"outer": buffers.dict},
    "nested array": lambda buffers: {"vector": buffers.array},
    "tuple of containers": lambda buffers: (buffers.list, [buffers.user_dict]),
}


@pytest.fixture(params=VIEWS)
def value_factories(request):
    """Return two functions that map a number to equal values. The first reuses its buffers."""
    view, shared_buffers = VIEWS[request.param], create_buffers()
    return (
        lambda number: view(fill_buffers(shared_buffers, number)),
        lambda number: view(fill_buffers(create_buffers(), number)),
    )


def generate_sequences(create_value):
    tokens = []
    for sequence in SEQUENCES:
        tokens[:] = [create_value(sequence[0]), None]
        yield tokens


def generate_graphs(create_value):
    edges = np.zeros((1, 2), np.int64)
    for index, nodes in enumerate(generate_sequences(create_value)):
        edges[0] = index % 2, 1 - index % 2
        yield Graph(nodes, edges, nodes[:1])


FITS = {
    "per_label": lambda f: MaxEnt(per_label(f)).fit(NUMBERS, LABELS),
    "joint": lambda f: MaxEnt(lambda x, y: f(x * y)).fit(NUMBERS, LABELS),
    "rows": lambda f: MaxEnt().fit(map(f, NUMBERS), LABELS),
    "bayes": lambda f: NaiveBayes().fit(map(f, NUMBERS), LABELS),
    "points": lambda f: Distribution(f, l2=1).fit(NUMBERS, counts=[1, 2, 3, 4]),
    "support": lambda f: Distribution(l2=1).fit(map(f, NUMBERS), counts=[1, 2, 3, 4]),
    "tokens": lambda f: CRF(per_label(lambda x, t: f(x[t]))).fit(SEQUENCES, TAGS),
    "transitions": lambda f: CRF(per_transition(lambda x, t: f(x[t]))).fit(SEQUENCES, TAGS),
    "sequence generator": lambda f: CRF().fit(generate_sequences(f), TAGS),
    "token generators": lambda f: CRF().fit([map(f, x) for x in SEQUENCES], TAGS),
    "graph generator": lambda f: GraphCRF().fit(generate_graphs(f), TAGS),
}


@pytest.mark.parametrize("fit", FITS)
def test_reused_buffer_is_read_before_it_is_overwritten(fit, value_factories):
    actual, expected = map(FITS[fit], value_factories)
    assert dict(actual.weights_) == dict(expected.weights_)


def test_crf_predict_reads_reused_buffer_before_it_is_overwritten(value_factories):
    overwrite_buffer, _ = value_factories
    model = CRF(per_label(lambda x, t: overwrite_buffer(x[t])), l2=0.01).fit(
        [[0, 5], [5, 0]], TAGS[::2]
    )
    assert model.predict([[0, 5, 5, 0]]) == [list("abba")]


def test_generator_may_reuse_feature_function_input():
    def generate_rows(row):
        for word in "ab" * 30:
            vars(row).update(word=word) if isinstance(row, SimpleNamespace) else row.update(
                word=word
            )
            yield row

    for features, row in (
        (None, {}),
        (per_label(dict), UserDict()),
        (per_label(vars), SimpleNamespace()),
    ):
        model = MaxEnt(features).fit(generate_rows(row), [0, 1] * 30)
        assert model.objective_ == pytest.approx(7.412056)


def test_generator_may_reuse_symbol_column_label_and_offset_buffers():
    def generate_in_buffer(sequences, buffer):
        for sequence in sequences:
            buffer[:] = sequence
            yield buffer

    words = [list(map(str, sequence)) for sequence in SEQUENCES]
    assert (
        HMM().fit(generate_in_buffer(words, []), TAGS).weights_ == HMM().fit(words, TAGS).weights_
    )

    model = CRF([Template("U:%x[0,0]"), lambda x, t, previous, label: [(previous, label)]])
    offsets = np.arange(12.0).reshape(3, 2, 2) ** 0.5
    expected = model.fit(words, TAGS, offset=list(offsets)).objective_
    X = (generate_in_buffer(([word] for word in sequence), []) for sequence in words)
    model.fit(X, generate_in_buffer(TAGS, []), offset=generate_in_buffer(offsets, np.zeros((2, 2))))
    assert_allclose(model.objective_, expected)
