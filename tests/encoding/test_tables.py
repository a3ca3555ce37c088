"""Encoding and validation of arrays, sparse matrices and data frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import STEPS, Y8, problem
from scipy import sparse

from maxent import LogisticRegression, MaxEnt, per_label

parametrize_frame_libraries = pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
WIDE = np.column_stack([STEPS, np.zeros((8, 9))])


def make_read_only_copy(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_noncanonical_csr():
    data = np.column_stack([np.zeros(8), STEPS - 1, np.ones(8)]).ravel()
    return sparse.csr_array((data, np.tile([5, 0, 0], 8), np.arange(0, 25, 3)), shape=WIDE.shape)


def make_int64_indexed_csr():
    matrix = sparse.csr_array(WIDE)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


@pytest.mark.parametrize(
    "X",
    [
        *(
            sparse.coo_array(WIDE).asformat(name)
            for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
        ),
        sparse.csr_matrix(WIDE, dtype="i2"),
        make_noncanonical_csr(),
        make_int64_indexed_csr(),
        *(WIDE.astype(dtype) for dtype in ("f4", "f2", "u1", "i8", ">f8", "g", object)),
        np.asfortranarray(WIDE),
        make_read_only_copy(WIDE),
        np.repeat(WIDE, 2, axis=1)[:, ::2],
        WIDE[::-1].copy()[::-1],
        WIDE.tolist(),
    ],
)
def test_fit_is_independent_of_storage_format_and_does_not_mutate_input(X):
    def snapshot_input():
        parts = vars(X) if getattr(X, "format", "") == "csr" else {"all": X}
        return repr(
            [value.toarray() if sparse.issparse(value) else value for value in parts.values()]
        )

    initial_snapshot = snapshot_input()
    model = LogisticRegression().fit(X, Y8)
    assert_allclose(
        [model.intercept_[0], model.coef_[0, 0]], [-1.773965500, 0.5068472857], rtol=1e-6
    )
    assert_allclose(model.predict_proba(X), model.predict_proba(WIDE))
    assert model.feature_table(X, Y8).loc["x0", "max"] == 7
    assert snapshot_input() == initial_snapshot


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("attribute", "corrupt"),
    [
        ("indices", lambda a: np.where(a == a.max(), 10**9, a)),
        ("indices", lambda a: a - 5),
        ("indices", lambda a: a[:-1]),
        ("indices", lambda a: a.astype(float)),
        ("data", lambda a: a[:-1]),
        ("indptr", lambda a: a[:-1]),
        ("indptr", lambda a: a + 1),
        ("indptr", lambda a: a * 1000),
        ("indptr", lambda a: np.r_[0, 10**6, a[2:]]),
    ],
)
def test_malformed_sparse_matrix_is_rejected(layout, attribute, corrupt):
    model, X = LogisticRegression().fit(WIDE, Y8), sparse.csr_array(WIDE).asformat(layout)
    setattr(X, attribute, corrupt(getattr(X, attribute)))
    for call in (model.predict, lambda X: model.fit(X, Y8), lambda X: MaxEnt().fit(X, Y8)):
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            call(X)


def test_malformed_coo_matrix_is_rejected():
    X = sparse.coo_array(WIDE)
    X.row[2] = 99
    with pytest.raises(ValueError, match=r"row\[2\] is 99"):
        LogisticRegression().fit(X, Y8)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(("invalid_value", "description"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_nonfinite_value_error_reports_row_and_column(convert, invalid_value, description):
    X = np.ones((300_000, 8))
    X[250_000, 3] = invalid_value
    with pytest.raises(ValueError, match=f"row 250000 of X, 'x3' is {description}"):
        LogisticRegression().fit(convert(X), np.arange(len(X)) % 2)


@parametrize_frame_libraries
def test_columns_are_matched_by_name(make_frame):
    model = LogisticRegression(l2=0).fit(
        make_frame({"u": range(8), "z": [1, 0, 1, 0, 0, 1, 1, 0]}), Y8
    )
    X_test = make_frame({"note": ["spare"], "z": [1], "u": [6]})
    assert model.predict_proba(X_test)[0, 1] == pytest.approx(0.8315911049, rel=1e-6)
    for equivalent_input in ([[6, 1]], [{"z": 1, "u": 6}]):
        assert_allclose(model.predict_proba(equivalent_input), model.predict_proba(X_test))
    assert model.feature_names_in_.tolist() == ["u", "z"]
    with pytest.raises(ValueError, match="lacks the columns 'u'"):
        model.predict(make_frame({"z": [1]}))
    with pytest.raises(ValueError, match=r"'u' held numbers.*text"):
        model.predict(make_frame({"z": [1], "u": ["6"]}))


@parametrize_frame_libraries
def test_unseen_category_warns_and_uses_mean_effect(make_frame):
    model = LogisticRegression().fit(
        make_frame({"c": ["red"] * 4 + ["blue"] * 4}), [0, 0, 0, 1, 0, 1, 1, 1]
    )
    with pytest.warns(UserWarning, match="c=green") as caught:
        probabilities = model.predict_proba(make_frame({"c": ["red", "green", "green"]}))[:, 1]
    assert len(caught) == 1
    assert_allclose(probabilities, [0.3763100216, 0.5, 0.5], rtol=1e-6)
    with pytest.raises(ValueError, match=r"'c' held text.*numbers"):
        model.predict(make_frame({"c": [1]}))


@parametrize_frame_libraries
def test_missing_values_are_imputed_with_indicators(make_frame):
    cells = {"n": [1.0, None, 4, 2], "c": ["b", "a", None, ""], "flag": [True, None, False, True]}
    model = LogisticRegression().fit(make_frame(cells), [0, 1, 1, 0], [1, 1, 1, 2])
    names = ["n", "n=missing", "c=a", "c=b", "c=missing", "flag", "flag=missing", "intercept"]
    assert list(model.weights_) == names
    expected_design = [
        [1, 0, 0, 1, 0, 1, 0],
        [2.25, 1, 1, 0, 0, 0.75, 1],
        [4, 0, 0, 0, 1, 0, 0],
        [2, 0, 0, 0, 1, 1, 0],
    ]
    expected = LogisticRegression().fit(expected_design, [0, 1, 1, 0], [1, 1, 1, 2])
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    all_missing_probabilities = model.predict_proba(
        make_frame({"n": [None], "c": [None], "flag": [None]})
    )
    assert_allclose(
        all_missing_probabilities, expected.predict_proba([[2.25, 1, 0, 0, 1, 0.75, 1]]), atol=1e-6
    )


@parametrize_frame_libraries
def test_missing_value_only_at_prediction_uses_training_mean(make_frame):
    model = LogisticRegression().fit(make_frame({"n": STEPS.ravel()}), Y8)
    with pytest.warns(UserWarning, match="n=missing"):
        assert_allclose(
            model.predict_proba(make_frame({"n": [np.nan]})), model.predict_proba([[3.5]])
        )


def test_pandas_and_polars_agree_for_all_column_dtypes(adult):
    X, y = adult
    text_columns = [name for name in X if X[name].dtype.kind not in "if"]
    polars_frame = pl.DataFrame(
        {name: X[name].astype(object).where(X[name].notna(), None).tolist() for name in X}
    )
    expected = LogisticRegression().fit(X, y)
    for equivalent_input in (
        X.astype(object),
        X.convert_dtypes(),
        X.astype(dict.fromkeys(text_columns, "category")),
        X.set_axis(range(len(X), 0, -1)),
        polars_frame,
        polars_frame.cast(dict.fromkeys(text_columns, pl.Categorical)),
    ):
        assert LogisticRegression().fit(
            equivalent_input, pl.Series(y.tolist())
        ).weights_ == pytest.approx(dict(expected.weights_))
        assert_allclose(expected.predict_proba(equivalent_input), expected.predict_proba(X))


def test_base_level_selection():
    X, y = problem(0, n=90)
    sizes = np.tile(["small", "medium", "large"], 30)
    table = pd.DataFrame({"v": X[:, 0], "size": sizes, "code": np.arange(90) // 2 % 2 * 10})

    def fit_feature_names(inputs=table, **settings):
        model = LogisticRegression(**settings).fit(inputs, y)
        assert model.predict(inputs).shape == (90,)
        return list(model.weights_)[1:-1]

    assert fit_feature_names() == ["size=large", "size=medium", "size=small", "code"]
    assert fit_feature_names(l2=0, categorical=["code"]) == ["size=medium", "size=small", "code=10"]
    base_levels = {"size": "medium", "code": 10}
    assert fit_feature_names(C=np.inf, categorical=base_levels) == [
        "size=large",
        "size=small",
        "code=0",
    ]
    order = ["tiny", "small", "medium", "large"]
    for ordered in (
        table.assign(size=pd.Categorical(sizes, order)),
        pl.DataFrame(
            {
                "v": X[:, 0],
                "size": pl.Series(sizes, dtype=pl.Enum(order)),
                "code": table["code"].to_numpy(),
            }
        ),
    ):
        assert fit_feature_names(ordered, l2=0) == ["size=medium", "size=large", "code"]
    assert fit_feature_names(table[["v", "code"]].to_numpy(), categorical=[1]) == ["x1=0", "x1=10"]
    with pytest.raises(ValueError, match=r"'huge' the base level of 'size'.*size=large"):
        fit_feature_names(categorical={"size": "huge"})
    with pytest.raises(ValueError, match="categorical names 'cod'"):
        fit_feature_names(categorical=["cod"])


def test_zero_weight_row_adds_no_category_or_class():
    table = pd.DataFrame({"c": ["a", "b", "c", None], "n": [1, 2, 3, np.nan]})
    model = LogisticRegression().fit(table, [0, 1, 2, 2], [1, 1, 0, 0])
    row_model = LogisticRegression().fit(table.to_dict("records"), [0, 1, 2, 2], [1, 1, 0, 0])
    assert row_model.weights_ == pytest.approx(dict(model.weights_))
    assert model.weights_ == pytest.approx(
        dict(LogisticRegression().fit(table[:2], [0, 1]).weights_)
    )


def test_mixed_type_column_warns_and_encodes_both_types():
    with pytest.warns(UserWarning, match="'n' holds numbers in some rows"):
        model = LogisticRegression().fit(pd.DataFrame({"n": [1, "many", 3, None]}), [0, 1, 0, 1])
    assert list(model.weights_) == ["n", "n=many", "n=missing", "intercept"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"t": pd.to_datetime(["2020", "2021"])}), "'t' holds Timestamp"),
        (pl.DataFrame({"l": [[1], [2]]}), "'l' holds containers"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "two columns named 'a'"),
        (pd.DataFrame({"a": ["b", "c"], "a=b": [1, 2]}), "both produce a feature named 'a=b'"),
        (pd.DataFrame({"a": [1, np.inf]}), "row 1 of X, 'a' is infinity"),
        (pd.DataFrame({"intercept": [1, 1]}), "fit_intercept=False"),
        (pl.LazyFrame({"a": [1, 2]}), "lazy"),
        (np.array([["a"], ["b"]]), "pass a data frame"),
        (np.ma.masked_equal([[1], [2]], 2), "row 1 of X, 'x0' is NaN"),
        (np.array([[1], [1e200]]), "at most 1e"),
        (np.array([["2020"], ["2021"]], "M8[Y]"), "dates"),
    ],
)
def test_invalid_tables_raise(table, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(table, [0, 1])


def test_maxent_accepts_frames(adult):
    X, y = adult[0][["age", "sex", "race"]], adult[1]
    frame_model = MaxEnt().fit(X, y)
    row_model = MaxEnt(lambda row, label: {label: row}).fit(X, y)
    assert_allclose(frame_model.predict_proba(X), row_model.predict_proba(X), atol=1e-6)
    assert_allclose(
        MaxEnt().fit(X.to_dict("records"), y).predict_proba(X),
        frame_model.predict_proba(X),
        atol=1e-6,
    )


def test_large_integer_categories_are_exact_in_dicts_and_frames():
    ids = [2**60 + i % 2 for i in range(8)]
    for X in (
        [{"id": code, "v": i / 2} for i, code in enumerate(ids)],
        pl.DataFrame({"id": ids, "v": np.arange(8) / 2}),
    ):
        model = LogisticRegression(categorical=["id"]).fit(X, Y8)
        assert list(model.weights_) == [f"id={2**60}", f"id={2**60 + 1}", "v", "intercept"]


@parametrize_frame_libraries
def test_feature_function_receives_row_as_builtin_dict(make_frame):
    rows = [{"k=v": 10, "v": 0.5, "text": "a"}, {"k=v": 20, "v": None, "text": None}]
    received_rows = []
    model = MaxEnt(per_label(lambda row: received_rows.append(row) or row)).fit(
        make_frame(rows), [0, 1]
    )
    model.explain(make_frame(rows)[:1])
    assert repr(received_rows) == repr([*rows, rows[0]])


def test_input_format_mismatch_with_training_data_is_reported():
    array_model = LogisticRegression().fit(STEPS, Y8)
    with pytest.raises(ValueError, match=r"'x0' held numbers.*text"):
        array_model.predict(pd.DataFrame({"u": ["7"]}))
    with pytest.raises(ValueError, match="fitted on an array"):
        array_model.predict([{"u": 7}])
    with pytest.raises(ValueError, match="no training mean"):
        array_model.predict(pd.DataFrame({"u": [np.nan]}))
    dict_model = MaxEnt().fit([{"s": "a"}, {"s": "b"}], [0, 1])
    with pytest.raises(ValueError, match=r"'s' held text.*numbers"):
        dict_model.predict(pd.DataFrame({"s": [1]}))
    with pytest.warns(UserWarning, match="s=z"):
        dict_model.predict(pd.DataFrame({"s": ["z"]}))
    for unnamed in ([[1, 0]], np.eye(2)):
        with pytest.raises(ValueError, match="by name"):
            dict_model.predict(unnamed)


def test_from_weights_matches_weights_to_columns():
    table = pd.DataFrame({"z": [1, 0] * 4, "k=v": list("aabbaabb"), "u": range(8)})
    model = LogisticRegression(categorical=["z"]).fit(table, Y8)
    restored_model = LogisticRegression.from_weights(model.weights_)
    assert_allclose(restored_model.predict_proba(table), model.predict_proba(table))
    positional_model = LogisticRegression.from_weights({"x1": 1, "x0": 0}, classes=["ok", "fraud"])
    assert positional_model.coef_.tolist() == [[0, 1]]
    assert positional_model.predict([[0, 5]]).tolist() == ["fraud"]
    with pytest.raises(ValueError, match="lacks the columns 'x0'"):
        positional_model.predict(pd.DataFrame({"x1": [1], "other": [2]}))


def test_predict_accepts_long_all_null_polars_column():
    model = LogisticRegression().fit(pl.DataFrame({"c": ["a", None]}), [0, 1])
    assert model.predict(pl.DataFrame({"c": [None] * 2000}, {"c": pl.String})).all()
