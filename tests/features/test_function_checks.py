"""Detection of invalid feature functions and of functions that changed after fitting."""

import importlib.util
import operator
import pickle
import re
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import maxent
from maxent import (
    CRF,
    HMM,
    CrossValidated,
    Distribution,
    Graph,
    GraphCRF,
    LogLinear,
    MaxEnt,
    ModelFileError,
    NaiveBayes,
    Template,
    Words,
    per_label,
    per_transition,
)
from maxent.serialization import code_digests
from maxent.serialization.fingerprints import compute_fingerprint, find_changed_components
from maxent.structures.categorical import RaggedCategorical

WORDS, LABELS = ["ada", "tom"], ["f", "m"]


def return_none(*arguments):
    pass


def get_last(word):
    return {"last": word[-1]}


def get_first(word):
    return {"first": word[0]}


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (MaxEnt(return_none), (WORDS, LABELS)),
        (MaxEnt([per_label(get_last), per_label(return_none)]), (WORDS, LABELS)),
        (NaiveBayes(per_label(return_none)), (WORDS, LABELS)),
        (CRF(per_label(return_none)), ([WORDS], [LABELS])),
        (CRF(per_transition(return_none)), ([WORDS], [LABELS])),
        (CRF([Template("U:%x[0,0]"), return_none]), ([WORDS], [LABELS])),
        (Distribution([len, return_none]), (WORDS, None, [1, 2])),
        (CrossValidated(MaxEnt(per_label(return_none)), "l2", [1], 2), (WORDS * 2, LABELS * 2)),
    ],
)
def test_function_that_always_returns_none_raises(model, data):
    with pytest.raises(ValueError, match="'return_none' returned None for every"):
        model.fit(*data)


def test_function_may_return_none_for_most_inputs():
    def is_rare(x):
        return x == 2500 or None

    X, y = range(5000), [0, 1] * 2500
    assert MaxEnt(per_label(is_rare)).fit(X, y).weights_["is_rare", 0] > 0
    search = CrossValidated(MaxEnt(per_label(is_rare)), values=[1], cv=2).fit(X, y)
    assert search.weights_["is_rare", 0] > 0
    no_transition_model = CRF([Template("U:%x[0,0]"), per_transition(return_none)])
    assert no_transition_model.fit([["a"], ["b"]], [["A"], ["B"]]).predict([["b"]]) == [["B"]]


def test_fit_raises_if_all_features_are_label_independent():
    for model, X, y in (
        (MaxEnt(lambda x, y: {"last": x[-1]}), WORDS, LABELS),
        (MaxEnt(lambda x, y: [len(x), 1.5]), WORDS, LABELS),
        (MaxEnt(lambda x, y: x[0], candidates=lambda x: LABELS), WORDS, LABELS),
        (MaxEnt(lambda x, y: {}), WORDS, LABELS),
        (
            CRF(lambda x, t, previous, label: {"word": x[t]}),
            [WORDS, [], WORDS],
            [LABELS, [], LABELS],
        ),
    ):
        with pytest.raises(ValueError, match="No feature varies with the label"):
            model.fit(X, y)
    assert MaxEnt(lambda x, y: len(x)).feature_table(WORDS, LABELS)["never_varies"].all()
    last_row_model = MaxEnt(lambda x, y: x == 9_999 and y).fit(range(10_000), [0, 1] * 5_000)
    assert last_row_model.weights_["<lambda>"] > 0


@pytest.mark.parametrize("part", [None, {"bias": 1}])
def test_identical_parts_raise(part):
    class Chooser(LogLinear):
        def parts(self, x):
            return x

        def structure(self, X, sizes):
            return RaggedCategorical(np.array(sizes))

    with pytest.raises(ValueError, match="No feature varies with the output"):
        Chooser().fit([[part, part]], [[1, 0]])


def test_set_params_takes_effect_at_the_next_fit(tmp_path):
    def get_probabilities(model, X):
        return model.probabilities(X) if isinstance(model, Distribution) else model.predict_proba(X)

    first, last = Template("U:%x[0,0]"), Template("U:%x[1,0]")
    for model, new_features, data in (
        (MaxEnt(per_label(get_last)), per_label(get_first), (WORDS, LABELS)),
        (NaiveBayes(per_label(get_last)), None, (WORDS, LABELS)),
        (MaxEnt(), Words(), (["a!", "b!"], LABELS)),
        (CRF(first), last, ([WORDS, WORDS[::-1]], [LABELS, LABELS[::-1]])),
        (Distribution(get_last, l2=1), get_first, (WORDS, None, [1, 3])),
    ):
        expected, features = get_probabilities(model.fit(*data), data[0]), model.features
        model.set_params(features=new_features).save(tmp_path / "model")
        for copy in (
            model,
            pickle.loads(pickle.dumps(model)),
            maxent.load(tmp_path / "model", features),
        ):
            assert_allclose(get_probabilities(copy, data[0]), expected)
        if isinstance(model, CRF):
            assert model.predict(data[0]) == data[1]
        assert model.fit(*data).weights_ == clone(model).fit(*data).weights_


def test_batch_with_only_unseen_features_warns():
    X, y = [["ada", "tom"]], [LABELS]
    graph_model = GraphCRF().fit([Graph(WORDS, [])], y)
    for predict, x in (
        (MaxEnt().fit(WORDS, LABELS).predict, "eve"),
        (MaxEnt(per_label(get_last)).fit(WORDS, LABELS).predict_proba, "eve"),
        (MaxEnt(lambda x, y: [(x, y)]).fit(WORDS, LABELS).predict, "eve"),
        (NaiveBayes(Words()).fit(WORDS, LABELS).predict, "eve"),
        (CRF().fit(X, y).predict, ["eve"]),
        (CRF().fit(X, y).predict, ["eve"] * 200),
        (CRF(Template("U:%x[0,0]")).fit(X, y).predict, ["eve"]),
        (HMM().fit(X, y).predict_proba, ["eve"]),
        (graph_model.predict, Graph(["eve"], [])),
        (Distribution(get_last, l2=1).fit(WORDS, counts=[1, 3]).probabilities, "eve"),
    ):
        predict([x] * 19)
        with pytest.warns(UserWarning, match="None of the 20 inputs has a feature"):
            predict([x] * 20)


def test_false_or_rare_known_feature_does_not_warn():
    rows = [{"upper": True}, {"upper": False}]
    assert len(MaxEnt().fit(rows, LABELS).predict(rows[1:] * 30)) == 30
    assert len(CRF().fit([rows], [LABELS]).predict([rows[1:]] * 30)) == 30
    assert CRF().fit([WORDS], [LABELS]).predict([["eve"]] * 3000 + [["tom"]])[-1] == ["m"]


def test_untokenized_text_warning_suggests_words():
    for model in MaxEnt(), NaiveBayes():
        with pytest.warns(UserWarning, match=rf"{type(model).__name__}\(Words\(\)\)"):
            model.fit(["win cash now", "lunch at noon"] * 20, LABELS * 20)
    assert MaxEnt().fit(["New York", "Paris"] * 20, LABELS * 20).predict(["Paris"])[0] == "m"


ORIGINAL = """
LENGTH = 2

def normalize(word):
    return word.lower()

def describe(word, prefix="s"):
    features = {}
    if word in {"a", "an", "the"}:
        features["article"] = True
    features[f"{prefix}uffix"] = normalize(word)[-LENGTH:]
    return features
"""
REFORMATTED = '''
"""A module."""
import functools
LENGTH = 2
def normalize(word): return word.lower()  # A comment.

@functools.cache
def describe(
    word: str,
    prefix: str = 's',
) -> dict:
    """A docstring."""
    features: dict = {}

    if (word in {'a', 'an',
                 'the'}): features['article'] = True
    features[f'{prefix}' 'uffix'] = normalize(
        word
    )[-LENGTH :]
    return features
'''
EDITS = {
    "its code": [
        ("uffix", "nding"),
        ("-LENGTH:", ":-LENGTH"),
        ("\n    features[f", "\n        features[f"),
    ],
    "'LENGTH'": [("= 2", "= 3")],
    "'normalize'": [("lower", "upper")],
    "(its code|'prefix')": [('"s"', '"p"')],
}


@pytest.fixture(params=["file", "no source"])
def define_function(request, tmp_path):
    indices = count()

    def define(source):
        path = tmp_path / f"features_{next(indices)}.py"
        if request.param == "file":
            path.write_text(source)
        namespace = {"__name__": path.stem}
        exec(compile(source, str(path), "exec"), namespace)
        return namespace["describe"]

    return define


def test_load_rejects_edited_function(define_function, tmp_path):
    path = tmp_path / "model"
    model = MaxEnt(per_label(define_function(ORIGINAL))).fit(WORDS, LABELS)
    model.save(path)
    loaded = maxent.load(path, define_function(REFORMATTED))
    assert_allclose(loaded.predict_proba(WORDS), model.predict_proba(WORDS))
    for difference, edits in EDITS.items():
        for old, new in edits:
            edited = define_function(ORIGINAL.replace(old, new))
            with pytest.raises(ModelFileError, match=f"'describe' differs in {difference}"):
                maxent.load(path, edited)
            assert maxent.load(path, edited, check_features=False).features.function is edited


def test_fingerprint_ignores_source_edits_after_import(tmp_path):
    source, edited = tmp_path / "features.py", ORIGINAL.replace("uffix", "nding_")

    def import_function(text):
        source.write_text(text)
        spec = importlib.util.spec_from_file_location("features", source)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.describe

    model = MaxEnt(per_label(original := import_function(ORIGINAL))).fit(WORDS, LABELS)
    function = import_function(edited)
    model.save(tmp_path / "model")
    assert maxent.load(tmp_path / "model", original).weights_ == model.weights_
    with pytest.raises(ModelFileError, match="differs in its code"):
        maxent.load(tmp_path / "model", function)


def test_source_digest_is_independent_of_python_version():
    # Python 3.14 and 3.15 both produce this digest.
    stored = {"": {"source": "ac254fa6224637f1ae5b518c01030379", "bytecode-cpython-314": "0"}}
    assert find_changed_components(stored, compute_fingerprint(get_last)) == []
    assert find_changed_components(stored, compute_fingerprint(get_first)) == [""]
    without_source = {"": {"bytecode-cpython-314": "0"}}
    assert find_changed_components(without_source, compute_fingerprint(get_last)) == []


def get_suffix(word, length=1):
    return word[-length:]


def create_closure(length):
    call_count, seen = 0, []

    def describe(word):
        nonlocal call_count
        call_count += 1
        seen.append(word)
        return word[-length:]

    return describe


class Suffix:
    def __init__(self, length):
        self.length, self.call_count, self.cache = length, 0, {}

    def __call__(self, word):
        self.call_count += 1
        return self.cache.setdefault(word, self.slice_suffix(word))

    def slice_suffix(self, word):
        return word[-self.length :]


@dataclass(frozen=True, slots=True)
class Match:
    pattern: re.Pattern

    def __call__(self, word):
        return bool(self.pattern.search(word))


FACTORIES = {
    "closure": create_closure,
    "default": lambda length: lambda word, length=length: word[-length:],
    "lambdas on one line": lambda index: (None, lambda w: w[-1], lambda w: w[0])[index],
    "constant lambdas": lambda index: (None, lambda w: 1, lambda w: 2)[index],
    "partial keyword": lambda length: partial(get_suffix, length=length),
    "partial argument": lambda length: partial(operator.mul, length),
    "cached closure": lambda length: cache(create_closure(length)),
    "object": Suffix,
    "method": lambda length: Suffix(length).slice_suffix,
    "slots": lambda length: Match(re.compile("a" * length)),
    "itemgetter": operator.itemgetter,
    "built-in": lambda index: (None, str.lower, str.upper)[index],
}


@pytest.mark.parametrize("kind", FACTORIES)
def test_every_callable_type_has_fingerprint(kind, tmp_path):
    create, path = FACTORIES[kind], tmp_path / "model"
    model = MaxEnt({"g": per_label(create(1))}).fit(WORDS, LABELS)
    model.save(path)
    assert_allclose(
        maxent.load(path, {"g": create(1)}).predict_proba(WORDS), model.predict_proba(WORDS)
    )
    with pytest.raises(ModelFileError, match="check_features=False"):
        maxent.load(path, {"g": create(2)})
    if "lambda" in kind:
        digests = [
            compute_fingerprint(create(index))[""][code_digests.SOURCE_KIND] for index in (1, 2)
        ]
        assert digests[0] != digests[1]


HELPERS = """
LENGTH, ARTICLES, SUFFIXES, SEEN = 2, {"a", "the"}, ["da", "om"], set()

def normalize(word):
    if word not in SEEN:
        SEEN.add(word)
    return word.lower()

class Shapes:
    @staticmethod
    def get_case(word):
        return word.istitle()

    @classmethod
    def get_first(cls, word):
        return word[0]

    def get_endings(self, word):
        return [suffix for suffix in SUFFIXES if word.endswith(suffix)]

shapes = Shapes()
"""
CALLER = """
def describe(word):
    return {
        "suffix": helpers.normalize(word)[-helpers.LENGTH :],
        "article": word in helpers.ARTICLES,
        "case": helpers.Shapes.get_case(word),
        "first": helpers.Shapes.get_first(word),
        "endings": helpers.shapes.get_endings(word),
        "vowel": bool(re.match("[aeiou]", word, re.I)),
    }
"""


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("lower", "upper", "normalize"),
        ("= 2", "= 3", "LENGTH"),
        ('"the"', '"an"', "ARTICLES"),
        ("istitle", "isupper", "Shapes.get_case"),
        ("word[0]", "word[1]", "Shapes.get_first"),
        ('"om"', '"m"', "shapes.get_endings.SUFFIXES"),
    ],
)
def test_load_rejects_edited_helper_module(old, new, path, tmp_path):
    def define_with_helpers(source):
        exec(source, vars(helpers := ModuleType("helpers")))
        exec(CALLER, namespace := {"helpers": helpers, "re": re})
        return namespace["describe"]

    model = MaxEnt(per_label(define_with_helpers(HELPERS))).fit(WORDS, LABELS)
    model.save(tmp_path / "model")
    assert maxent.load(tmp_path / "model", define_with_helpers(HELPERS)).weights_ == model.weights_
    with pytest.raises(ModelFileError, match=f"differs in 'helpers.{path}'"):
        maxent.load(tmp_path / "model", define_with_helpers(HELPERS.replace(old, new)))
