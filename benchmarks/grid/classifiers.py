"""Grid rows that compare `LogisticRegression`, `MaxEnt` and `NaiveBayes` with scikit-learn."""

import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from benchmarks import data, peers
from benchmarks.grid.cells import (
    HEADER,
    RecordedTime,
    create_pickle_calls,
    create_prediction_calls,
    measure_row,
    time_calls,
)
from maxent import LogisticRegression, MaxEnt, NaiveBayes, Words, per_label

TIMEOUT_FACTOR = 3  # A peer's fit times out at this multiple of maxent's time, plus 1 second.


def _sample_labels(scores, random):
    return np.argmax(scores + random.gumbel(size=scores.shape), axis=1)


def generate_standardized(n_rows, n_columns, n_labels, shift=0.0):
    """Generate standardized columns, which favor the peers. `shift` raises label 0's score."""
    random = np.random.default_rng(1)
    X = random.standard_normal((n_rows, n_columns))
    scores = X @ random.normal(0, 1.5 / np.sqrt(n_columns), (n_columns, n_labels))
    scores[:, 0] += shift
    return X, _sample_labels(scores, random)


def generate_mixed_table(n_rows, levels, n_labels=2):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.standard_normal((n_rows, 4))).add_prefix("number")
    scores = table.to_numpy() @ random.normal(0, 0.5, (4, n_labels))
    for size in levels:
        codes = (size ** random.random(n_rows)).astype(int)
        table[f"kind{size}"] = np.char.add("level ", codes.astype(str))
        scores += random.normal(0, 0.5, (size, n_labels))[codes]
    return table, _sample_labels(scores, random)


def _create_one_hot_encoder(table):
    columns = [name for name in table.columns if name.startswith("kind")]
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((encoder, columns), remainder="passthrough")


def _cast_indices_to_int32(X):
    return sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)


def _create_dict_encoder():
    return make_pipeline(DictVectorizer(sort=False), FunctionTransformer(_cast_indices_to_int32))


class _FunctionMapper(SimpleNamespace):
    def __call__(self, inputs):
        return map(self.function, inputs)


def _select_peer(maxent_model, X, y, encoder, seconds):
    """Return the name and model of scikit-learn's fastest settings that reach maxent's J."""
    intercept = isinstance(maxent_model, LogisticRegression)
    # One weight vector at half the penalty is equivalent to two vectors.
    C = maxent_model.C if intercept else 1 + (len(maxent_model.classes_) == 2)
    encoded = clone(encoder).fit_transform(X) if encoder else X
    encoded = (
        encoded
        if sparse.issparse(encoded) or (not encoder and isinstance(X, np.ndarray))
        else np.asarray(encoded)
    )
    fits = {
        name.split()[1]: partial(fit, C=C, intercept=intercept)
        for name, fit in peers.list_peer_solvers(encoded, y, intercept).items()
        if name.startswith("scikit-learn") and "saga" not in name
    }

    def compute_gap(model):
        return (
            peers.compute_objective(model, encoded.astype(float), y, C) / maxent_model.objective_
            - 1
        )

    name, _ = peers.find_fastest_solver(
        fits,
        encoded,
        y,
        compute_gap,
        timeout=TIMEOUT_FACTOR * seconds + 1,
        repeats=0,
        tolerances=peers.TOLERANCES[::2],
    )
    if name:
        solver, tol = name.split(", tol=")
        model = peers.create_scikit_learn_model(solver, float(tol), C, intercept)
    else:  # Only its predictions are timed.
        model = peers.create_scikit_learn_model("lbfgs", 1e-4, C, intercept, max_iter=3)
    return name, make_pipeline(encoder, model) if encoder else model


def _measure_classifier_row(
    name, maxent_model, X, y, encoder=None, summary=None, peer=None, **functions
):
    fit = partial(maxent_model.fit, X, y)
    (seconds,) = time_calls(fit)
    if not getattr(maxent_model, "report_", SimpleNamespace(converged=True)).converged:
        raise AssertionError(f"The fit for row {name!r} did not converge.")
    settings, peer_model = peer or _select_peer(maxent_model, X, y, encoder, seconds)
    with warnings.catch_warnings(action="ignore"):
        peer_model.fit(X, y)
    single_input = X[:1]
    calls = create_prediction_calls(maxent_model, peer_model, X, single_input) | {
        "fit": [
            fit,
            partial(peer_model.fit, X, y)
            if settings
            else RecordedTime(TIMEOUT_FACTOR * seconds + 1, True),
        ],
        "explain": [
            partial(
                maxent_model.explain,
                single_input[0] if isinstance(single_input, list) else single_input,
            ),
            _create_explain_call(peer_model, single_input),
        ],
    }
    if (
        hasattr(maxent_model, "l2")
        and not isinstance(maxent_model, NaiveBayes)
        and len(maxent_model.weights_) < 1000
    ):
        calls["summary"] = [
            partial(maxent_model.summary, X, y),
            summary and summary(maxent_model, X, y),
        ]
    peer_name = (settings or "None arrived").split(",")[0]
    return measure_row(
        name, peer_name, maxent_model, calls, create_pickle_calls(peer_model), **functions
    )


def _create_explain_call(peer, single_input):
    """Return a scikit-learn equivalent of `explain`, with precomputed feature names."""
    *_, model = steps = peer if isinstance(peer, Pipeline) else [peer]
    weights = model.coef_ if hasattr(model, "coef_") else model.feature_log_prob_
    names = np.array([f"x{j}" for j in range(weights.shape[1])], object)

    def explain_prediction():
        row = steps[:-1].transform(single_input) if len(steps) > 1 else single_input
        class_weights = weights[min(model.predict_proba(row).argmax(), len(weights) - 1)]
        values = np.ravel(row.toarray() if sparse.issparse(row) else row)
        nonzero_indices = np.flatnonzero(values)
        nonzero_indices = nonzero_indices[
            np.argsort(-abs(values[nonzero_indices] * class_weights[nonzero_indices]))
        ]
        columns = {
            "value": values[nonzero_indices],
            "weight": class_weights[nonzero_indices],
            "share": values[nonzero_indices] * class_weights[nonzero_indices],
        }
        return pd.DataFrame(columns, names[nonzero_indices])

    return explain_prediction


def _create_statsmodels_summary(maxent_model, X, y):
    """Return a call that, like `summary`, computes one Hessian and the table at fitted weights."""
    coefficients = np.column_stack([maxent_model.coef_, maxent_model.intercept_])
    start = (
        coefficients[0] if len(coefficients) == 1 else (coefficients[1:] - coefficients[0]).ravel()
    )
    model_class = sm.Logit if len(coefficients) == 1 else sm.MNLogit

    def compute_summary():
        table = sm.add_constant(np.asarray(X, float), prepend=False)
        return model_class(y, table, check_rank=False).fit(start, maxiter=0, disp=0).summary()

    return compute_summary


ARRAY_CONVERTERS = {
    "Array": lambda X: X,
    "Array, by column": np.asfortranarray,
    "Array, float32": lambda X: X.astype(np.float32),
    "Array, float32 by column": lambda X: np.asfortranarray(X, np.float32),
    "pandas, numbers": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars, numbers": pl.DataFrame,
}


def benchmark_inputs(directory, is_selected):
    yield HEADER
    for n_rows in 300, 100_000:
        for n_labels in 2, 5:
            size = f"{n_rows:,} rows, {n_labels} classes"
            X, y = generate_standardized(n_rows, 20, n_labels)
            for kind, convert in ARRAY_CONVERTERS.items():
                if (n_labels == 2 or kind in ("Array", "pandas, numbers")) and is_selected(
                    name := f"{kind}: {size}"
                ):
                    yield _measure_classifier_row(
                        name,
                        LogisticRegression(),
                        convert(X),
                        y,
                        summary=_create_statsmodels_summary,
                    )
            X, y = data.generate_sparse(n_rows, n_rows // 2 + 500, n_labels)
            for kind in ("csr", "csc")[: 1 + (n_labels == 2)]:
                if is_selected(name := f"Sparse, {kind.upper()}: {size}"):
                    yield _measure_classifier_row(name, LogisticRegression(), X.asformat(kind), y)
        X, y = generate_mixed_table(n_rows, (5, 12, 40))
        for kind, table, encoder in (
            ("pandas, with text", X, _create_one_hot_encoder(X)),
            ("Polars, with text", pl.from_pandas(X), _create_one_hot_encoder(X)),
            ("Dicts", X.to_dict("records"), _create_dict_encoder()),
        ):
            if is_selected(name := f"{kind}: {n_rows:,} rows"):
                yield _measure_classifier_row(name, LogisticRegression(), table, y, encoder)


SHAPES = {
    "Wide: 200 x 2,000": (partial(generate_standardized, 200, 2_000, 2), 1),
    "Wide: 200 x 50,000": (partial(generate_standardized, 200, 50_000, 2), 1),
    "Wide, 5 classes: 200 x 50,000": (partial(generate_standardized, 200, 50_000, 5), 1),
    "Square: 3,000 x 3,000": (partial(generate_standardized, 3_000, 3_000, 2), 1),
    "100 classes: 2,000 x 20": (partial(generate_standardized, 2_000, 20, 100), 1),
    "1,000 classes: 20,000 x 30": (partial(generate_standardized, 20_000, 30, 1_000), 1),
    "1,000 classes, sparse: 5,000 x 1,000": (partial(data.generate_sparse, 5_000, 1_000, 1_000), 1),
    "Rare positives: 5,000 x 30": (partial(generate_standardized, 5_000, 30, 2, 7.0), 1),
    "Rare positives: 500,000 x 30": (partial(generate_standardized, 500_000, 30, 2, 9.0), 1),
    "C=1e4: 20,000 x 200": (partial(generate_standardized, 20_000, 200, 2), 1e4),
    "C=1e-4: 20,000 x 200": (partial(generate_standardized, 20_000, 200, 2), 1e-4),
    "C=1e4, sparse: 20,000 x 20,000": (partial(data.generate_sparse, 20_000, 20_000, 2), 1e4),
    "C=1e-4, sparse: 20,000 x 20,000": (partial(data.generate_sparse, 20_000, 20_000, 2), 1e-4),
    "C=100, sparse, 10 classes: 20,000 x 20,000": (
        partial(data.generate_sparse, 20_000, 20_000, 10),
        100,
    ),
    "1,000 levels: 5,000 rows": (partial(generate_mixed_table, 5_000, (1_000, 30)), 1),
    "3,000 and 8,000 levels: 200,000 rows": (
        partial(generate_mixed_table, 200_000, (3_000, 8_000)),
        1,
    ),
}


def benchmark_shapes(directory, is_selected):
    yield HEADER
    for name, (load, C) in SHAPES.items():
        if is_selected(name):
            X, y = load()
            encoder = _create_one_hot_encoder(X) if isinstance(X, pd.DataFrame) else None
            yield _measure_classifier_row(name, LogisticRegression(C=C), X, y, encoder)


def _extract_suffix_features(word):
    return {
        "bias": 1,
        "length": len(word) / 5,
        "first": word[:1],
        "last": word[-1:],
        "last3": word[-3:],
    }


def benchmark_functions(directory, is_selected):
    yield HEADER
    messages = data.load_messages(directory)
    words, tags = data.load_tagged_words(directory)
    vectorizer = CountVectorizer(token_pattern=r"\w+", dtype=float)
    mapper = FunctionTransformer(_FunctionMapper(function=_extract_suffix_features))
    for n_inputs in 300, None:
        X, y = (values[:n_inputs] for values in messages)
        if is_selected(name := f"`MaxEnt(Words())`: {len(X):,} messages"):
            yield _measure_classifier_row(name, MaxEnt(Words()), X, y, vectorizer)
        if is_selected(name := f"`NaiveBayes(Words())`: {len(X):,} messages"):
            peer = "MultinomialNB", make_pipeline(vectorizer, MultinomialNB())
            yield _measure_classifier_row(name, NaiveBayes(Words()), X, y, peer=peer)
        if is_selected(name := f"`NaiveBayes`, sparse: {len(X):,} messages"):
            peer = "MultinomialNB", MultinomialNB()
            yield _measure_classifier_row(
                name, NaiveBayes(), vectorizer.fit_transform(X), np.array(y), peer=peer
            )
        X, y = words[:n_inputs], tags[:n_inputs]
        if is_selected(name := f"`MaxEnt(per_label(g))`: {len(X):,} words, by part of speech"):
            features, encoder = (
                per_label(_extract_suffix_features),
                make_pipeline(mapper, _create_dict_encoder()),
            )
            yield _measure_classifier_row(name, MaxEnt(features), X, y, encoder, features=features)
        if is_selected(name := f"`MaxEnt`, dicts: {len(X):,} words"):
            yield _measure_classifier_row(
                name, MaxEnt(), list(map(_extract_suffix_features, X)), y, _create_dict_encoder()
            )
