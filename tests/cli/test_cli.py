"""End-to-end tests of the CLI commands: train, predict, evaluate and inspect."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import maxent
from maxent.cli.main import main
from maxent.io import read_conll

DATA = Path(__file__).parents[1] / "data"
EXAMPLES = Path(__file__).parents[2] / "examples" / "data"


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that writes `files` to a temporary directory and runs a command in it."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *paths, status=0, **files):
        for name, text in files.items():
            Path(name).write_text(text)
        try:
            exit_status = main([*command_line.split(), *map(str, paths)])
        except SystemExit as exit:
            exit_status = exit.code
        captured = capsys.readouterr()
        assert exit_status == status, captured.err
        return captured

    return run_command


def parse_output(output):
    return pd.read_csv(io.StringIO(output.out), keep_default_na=False)


def test_train_evaluate_and_predict_on_a_table(run_cli, adult):
    X, y = adult
    train_output = run_cli("train -o model", DATA / "adult.csv")
    assert (
        not train_output.out
        and "1,200 rows" in train_output.err
        and "converged" in train_output.err
    )
    expected = maxent.LogisticRegression().fit(X, y)
    assert maxent.load("model").weights_ == pytest.approx(dict(expected.weights_))
    scores = json.loads(run_cli("evaluate --json model", DATA / "adult.csv").out)
    assert scores == pytest.approx(
        {
            "n": 1200,
            "accuracy": expected.score(X, y),
            "log_likelihood": expected.log_likelihood(X, y),
            "n_impossible": 0,
        }
    )
    reformatted = (
        X.iloc[:, ::-1].rename(columns=str.upper).assign(SEX=X["sex"].str.lower(), spare="x")
    )
    for text in (
        X.assign(income=y).to_csv(index=False),
        reformatted.to_csv(sep=";"),
        X.to_csv(index=False, header=False),
    ):
        actual = parse_output(run_cli("predict model new", new=text))
        assert list(actual) == ["prediction", "p(<=50K)", "p(>50K)"]
        assert_allclose(actual.iloc[:, 1:], expected.predict_proba(X), atol=1e-9)
        assert actual["prediction"].tolist() == expected.predict(X).tolist()
    assert "sex=Female" in run_cli("inspect model --top 0").out
    assert json.loads(run_cli("inspect model --json").out)["data"]["target"] == "income"


def test_prediction_input_uses_the_training_column_types(run_cli):
    train = "zip,day,y\n" + "7,2024-01-15,a\n9,2024-02-16,b\n" * 3
    run_cli("train train -o model --categorical ZIP", train=train)
    expected = run_cli("predict model train").out.splitlines()[:3]
    assert (
        run_cli("predict model new", new="zip,day\n7.0,15/01/2024\n9,16/02/2024\n").out.splitlines()
        == expected
    )
    assert (
        "day or the month"
        in run_cli("predict model new", new="zip,day\n7,1/2/2024\n", status=2).err
    )
    run_cli("train train -o model --ignore day")
    assert (
        "line 2: 'zip' is numeric" in run_cli("predict model new", new="zip\nseven\n", status=2).err
    )
    assert (
        "lacks the columns 'zip'" in run_cli("predict model new", new="day,y\nx,a\n", status=2).err
    )


def test_single_column_keeps_commas_and_every_row_is_predicted(run_cli):
    run_cli("train train -o model --text 0", train='text,y\n"win cash, mum",spam\nsee you,ham\n')
    expected = run_cli("predict model train").out
    for content in "win cash, mum\nsee you\n", "TEXT\nwin cash, mum\nsee you\n":
        flag = "" if content[0] == "T" else "--no-header"
        assert run_cli(f"predict model new {flag}", new=content).out == expected
    run_cli("train train -o model", train="x,y\n1.5,0.5\n2.5,1.5\n3,0.5\n")
    assert (
        run_cli("predict model new", new="x\n1,5\n2,5\n3\n").out
        == run_cli("predict model train").out
    )
    run_cli(
        "train train -o model --l2 auto",
        train="age,city,y\n20,Ulm,a\n50,Bonn,b\n30,Ulm,b\n9,Ulm,a\n",
    )
    for content in "20,\n50,Bonn\n40,Ulm\n", "20,Ulm\n":
        assert len(parse_output(run_cli("predict model new", new=content))) == content.count("\n")


def test_constants_only_model_matches_alternatives_case_insensitively(run_cli):
    train = "trip,mode,y\n1,bus,yes\n1,car,no\n2,bus,no\n2,car,yes\n3,bus,yes\n3,car,no\n"
    run_cli("train train -o model --group trip --alternative mode", train=train)
    assert_allclose(
        parse_output(run_cli("predict model new", new=train.upper()))["probability"][:2],
        [2 / 3, 1 / 3],
    )


@pytest.mark.parametrize(("third_mode", "extra_rows"), [("car", ""), ("3", "2,1\n2,tram\n")])
def test_numeric_alternatives_match_when_only_one_file_has_a_string(
    run_cli, third_mode, extra_rows
):
    train = f"trip,mode,y\n1,1,6\n1,2,2\n1,{third_mode},1\n"
    run_cli("train train -o model --group trip --alternative mode", train=train)
    actual = parse_output(run_cli("predict model new", new="trip,mode\n1,1\n1,2\n" + extra_rows))
    assert_allclose(actual["probability"][:2], [0.75, 0.25], atol=1e-4)


def test_evaluate_reports_unseen_labels(run_cli):
    run_cli("train train -o model", train="x,y\n1,low\n2,low\n3,high\n")
    result = run_cli("evaluate --json model test", test="x,y\n1,low\n3,high.\n")
    assert "never seen the labels 'high.'" in result.err and "spelling of 'high'" in result.err
    likelihood = maxent.load("model").log_likelihood([[1]], ["low"])
    assert json.loads(result.out) == {
        "n": 2,
        "accuracy": 0.5,
        "log_likelihood": pytest.approx(likelihood, rel=1e-14, abs=0),  # BLAS rounding may vary.
        "n_impossible": 1,
    }


def test_text_columns_sample_weights_and_automatic_l2(run_cli, banking):
    result = run_cli("train -o model --text text --l2 auto", DATA / "banking77.csv")
    assert f"l2={maxent.load('model').l2:g}" in result.err and maxent.load("model").l2 < 1
    assert (
        parse_output(run_cli("predict model new", new=f'Text\n"{banking[0][0]}"\n'))["prediction"][
            0
        ]
        == banking[1][0]
    )
    weighted_rows = "x,n,y\n0,3,0\n0,1,1\n1,1,0\n1,3,1\n"
    assert (
        "1.63299" in run_cli("train train -o model --weight n --summary", train=weighted_rows).out
    )
    assert maxent.load("model").weights_["x"] == pytest.approx(np.log(9))
    assert json.loads(run_cli("evaluate model train --json").out)["accuracy"] == 0.75


def test_labels_are_escaped_against_formula_injection(run_cli):
    labels = ["=1+1", "@SUM(A1)", "-1", "+cmd|x", 'a,"b"']
    text = pd.DataFrame({"x": list("vwxyz"), "y": labels}).to_csv(index=False)
    run_cli("train train -o model --target y", train=text)
    header, *rows = csv.reader(io.StringIO(run_cli("predict model train").out))
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "-1", "'+cmd|x", 'a,"b"']
    assert header[1:] == [f"p({label})" for label in sorted(labels)]


@pytest.mark.parametrize("last_index", [3, 900_000_000])
def test_svmlight_model_keeps_index_base_and_feature_count(run_cli, last_index):
    run_cli("train train -o model", train=f"+1 0:1 {last_index}:1\n-1 1:1\n-1 1:1 2:1\n")
    weights = maxent.load("model").weights_
    actual = parse_output(
        run_cli("predict model new", new=f"1:1 {last_index + 5}:1\n{last_index}:2\n")
    )
    scores = weights["intercept"] + np.array([weights["x1"], 2 * weights[f"x{last_index}"]])
    assert_allclose(actual["p(1)"], 1 / (1 + np.exp(-scores)))
    assert json.loads(run_cli("evaluate model new --json", new="1.0 0:3\n").out)["accuracy"] == 1


def test_integer_svmlight_label_matches_a_float_training_label(run_cli):
    run_cli("train train -o model", train="0.5 1:1\n1 2:1\n")
    scores = json.loads(run_cli("evaluate model new --json", new="1 2:1\n").out)
    assert (scores["accuracy"], scores["n_impossible"]) == (1, 0)


def test_choice_sets_and_tableaux(run_cli, travel):
    X, y, choice_arguments = travel
    path = EXAMPLES / "travel_mode/modechoice.csv"
    flags = (
        "--group individual --alternative mode --reference 4 --target choice --ignore "
        "hinc --ignore psize"
    )
    assert "constant, 3" in run_cli(f"train -o model --summary {flags}", path).out
    X, choice_arguments = (
        X[["ttme", "invc", "invt", "gc"]],
        choice_arguments | {"alternatives": X["mode"]},
    )
    expected = maxent.ConditionalLogit(constants=True, reference=4).fit(X, y, **choice_arguments)
    actual = parse_output(run_cli("predict model", path))
    assert list(actual) == ["prediction", "probability"]
    assert_allclose(actual["probability"], expected.predict_proba(X, **choice_arguments))
    assert json.loads(run_cli("evaluate --json model", path).out)[
        "log_likelihood"
    ] == pytest.approx(-expected.objective_)

    run_cli("train -o model", path := EXAMPLES / "grammar/onsets.txt")
    grammar = maxent.load("model")
    assert (grammar.l2, grammar.weights_["Dep(?)"]) == (1e-4, 0)
    assert parse_output(run_cli("predict model", path))["prediction"].tolist() == [
        1,
        0,
        1,
        0,
        1,
        0,
        0,
        0,
    ]


def test_conll_output_preserves_the_input_layout(run_cli):
    train = "-DOCSTART- X O\n\n" + "New N B-LOC\nYork N I-LOC\n\nin P O\n# S O\n\n" * 3
    run_cli("train train -o model", train=train)
    assert run_cli("predict model train").out == train
    assert (
        run_cli("predict model new", new="New\tN\nYork\tN").out == "New\tN\tB-LOC\nYork\tN\tI-LOC\n"
    )
    test = "New N B-LOC\nYork N I-LOC\n\nin P O\n# S I-LOC\n\nin P B-PER\n"
    scores = json.loads(run_cli("evaluate --json model test", test=test).out)
    X, y = read_conll("test")
    assert scores["log_likelihood"] == maxent.load("model").log_likelihood(X[:1], y[:1])
    assert (scores["accuracy"], scores["n_impossible"], scores["f1"]) == (0.6, 2, 0.5)
    run_cli("train train -o model --template template", template="U0:%x[0,1]\nB\n")
    assert ("U0:N", "B-LOC") in maxent.load("model").weights_


def test_table_format_warning_appears_only_for_table_input(run_cli):
    files = {"data.tsv": "a\tX\nb\tY\nc\tZ\n\n" * 4}
    assert "give --format conll" in run_cli("train data.tsv -o model", **files).err
    assert "as a table" not in run_cli("train data.tsv -o model --format conll").err
    assert not run_cli("evaluate model data.tsv").err


def test_default_features_tag_the_english_treebank(run_cli):
    run_cli("train -o model --format conll", EXAMPLES / "treebank/train.tsv.gz")
    scores = json.loads(run_cli("evaluate --json model", EXAMPLES / "treebank/test.tsv.gz").out)
    assert scores["accuracy"] > 0.92 and "f1" not in scores
    lines = "# text\n1-2\tIt's\t_\t_{0}\n1\tIt\t_\t{1}{0}\n2\tworks\t_\t{2}{0}\n\n"
    unlabeled = lines.format("\t_" * 6, "_", "_")
    assert run_cli("predict model new", new=unlabeled).out == lines.format(
        "\t_" * 6, "PRON", "VERB"
    )


def test_commands_accept_a_model_saved_from_python(run_cli, adult):
    model = maxent.LogisticRegression(threshold=0.2).fit(*adult)
    model.save("model")
    assert (
        parse_output(run_cli("predict model", DATA / "adult.csv"))["prediction"].tolist()
        == model.predict(adult[0]).tolist()
    )
    assert json.loads(run_cli("evaluate --json model", DATA / "adult.csv").out)[
        "accuracy"
    ] == model.score(*adult)
    for path in DATA.glob("models/*/*.maxent"):
        assert json.loads(run_cli("inspect --json", path).out)["n_nonzero"] > 0
        assert "Strongest" in run_cli("inspect", path).out


@pytest.mark.parametrize(("header", "flag"), [("", ""), ("u,v,x0\n", "--header")])
def test_model_fitted_on_an_array_reads_the_target_from_the_last_column(run_cli, header, flag):
    X, y = np.array([[1.0, 2], [3, 1], [0, 0]]), ["a", "b", "a"]
    (model := maxent.LogisticRegression().fit(X, y)).save("model")
    test = header + "1,2,a\n3,1,b\n0,0,a\n"
    scores = json.loads(run_cli(f"evaluate --json model test {flag}", test=test).out)
    assert scores["log_likelihood"] == pytest.approx(model.log_likelihood(X, y))
    assert_allclose(
        parse_output(run_cli(f"predict model test {flag}")).iloc[:, 1:], model.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "required: COMMAND"),
        ("train data", "required: -o"),
        ("train nothing -o model", "nothing: No such file"),
        ("train . -o model", "Is a directory"),
        ("train data -o data", "would overwrite an input"),
        ("train data -o no/model", "is a directory or has no parent directory"),
        ("train data -o model --l2 -1", "expected a finite nonnegative number"),
        ("train data -o model --l1 nan", "expected a finite nonnegative number"),
        ("train data -o model --target z", "names 'z'"),
        ("train data -o model --target x", "measurements or identifiers"),
        ("train data -o model --weight y", "both the"),
        ("train data -o model --ignore x", "no column to learn from"),
        ("train data -o model --encoding klingon", "not in klingon"),
        ("train data -o model --summary", "separated by 'x'.*--l2 1.*--firth"),
        ("train data -o model --alternative x", "needs --group"),
        ("train data -o model --reference c", "one of 'a', 'b'"),
        ("train data -o model --format svmlight --text x", "--text is for the format table"),
        ("train data -o model --format svmlight", "line 1"),
        ("predict data data", "not a model file"),
    ],
)
def test_bad_input_prints_one_error_line(run_cli, command_line, message):
    result = run_cli(command_line, status=2, data="x,y\n0.5,a\n1.5,a\n2.5,b\n")
    assert not result.out and result.err.count("\n") == 1
    assert re.search(message, result.err)
    assert [path.name for path in Path().iterdir()] == ["data"]


def test_subprocess_reads_stdin_and_handles_a_closed_pipe(tmp_path):
    program, model = [sys.executable, "-m", "maxent"], str(tmp_path / "model")
    text = "x,y\n" + "1,é\n2,b\n" * 20_000
    subprocess.run([*program, "train", "-", "-o", model], input=text.encode(), check=True)
    (tmp_path / "data").write_text(text)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program, "predict", model, tmp_path / "data"], **pipes) as process:
        assert process.stdout.readline() == "prediction,p(b),p(é)\n".encode()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "maxent", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout and "numpy" not in result.stderr


def test_all_public_names_are_importable():
    assert all(getattr(maxent, name) for name in maxent.__all__)
    assert set(maxent.__all__) < set(dir(maxent))


def test_python_template_keeps_the_last_referenced_column(run_cli):
    X, y = [[("a", "P"), ("a", "Q")], [("b", "Q"), ("b", "P")]], [["x", "y"], ["y", "x"]]
    maxent.CRF(maxent.Template("U:%x[0,1]")).fit(X, y).save("model")
    for test in "c Q\nc P\n", "c Q ?\nc P ?\n":
        assert run_cli("predict model test", test=test).out == "c Q y\nc P x\n"


def test_python_model_parses_boolean_columns_from_text(run_cli):
    X = pd.DataFrame({"member": [True, False, True, False], "age": [1.0, 2, 4, 3]})
    (model := maxent.LogisticRegression().fit(X, list("abab"))).save("model")
    for test in X.to_csv(index=False), X.to_csv(index=False).upper():
        actual = parse_output(run_cli("predict model test", test=test))
        assert_allclose(actual.iloc[:, 1:], model.predict_proba(X))
    assert (
        "'age' is numeric"
        in run_cli("predict model test", status=2, test="member,age\n1,true\n").err
    )


MATCHED = pd.DataFrame(
    {
        "clinic": np.repeat(["a", "a", "a", "b", "b"], 4),
        "set": np.repeat([1, 2, 3, 1, 2], 4),
        "position": [1, 2, 3, 4] * 5,
        "exposed": [1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0],
        "case": [1, 1, 0, 0] * 5,
    }
)


def test_matched_sets_with_several_group_columns(run_cli):
    MATCHED.to_csv("data", index=False)
    message = run_cli("train data -o model --group set --alternative position", status=2).err
    assert "more than once in the choice set 1" in message and "--group for every" in message
    command = "train data -o model --group clinic --group set --ignore position"
    message = run_cli(command, status=2).err
    assert "--likelihood exact" in message and "--likelihood multinomial" in message
    assert "1.11749" in run_cli(f"{command} --likelihood exact --summary").out
    scores = json.loads(run_cli("evaluate --json model data").out)
    assert (scores["n"], scores["log_likelihood"]) == (5, pytest.approx(-8.1435, abs=1e-4))
    assert parse_output(run_cli("predict model data"))["probability"].sum() == pytest.approx(5)
    run_cli(f"{command} --likelihood multinomial")
    assert maxent.load("model").weights_["exposed"] == pytest.approx(0.7022, abs=1e-4)
    MATCHED.assign(case=MATCHED["case"] + 1).to_csv("data", index=False)
    assert "The target holds only 1 and 2" in run_cli(command, status=2).err
    assert "needs --group" in run_cli("train data -o model --likelihood exact", status=2).err


def test_frequencies_of_zero_and_one_in_tableaux_are_counts(run_cli):
    run_cli("train data -o model", data="Input,Output,Frequency,A,B\nx,a,1,,\n,b,1,1,\n,c,0,,1\n")
    assert_allclose(
        parse_output(run_cli("predict model data"))["probability"], [0.5, 0.5, 0], atol=1e-2
    )
    run_cli("evaluate model data")


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"name": [f"p{row}" for row in range(60)], "ward": np.arange(60) // 3})
    table["grade"], table["dose"] = rng.choice(list("ABC"), 60), rng.normal(size=60)
    table.loc[[0, 1, 3, 4], "dose"] = np.nan
    chosen = [0, 2, *rng.integers(0, 3, 18)]
    return table.assign(cured=np.eye(3, dtype=int)[chosen].ravel())


@pytest.mark.parametrize(
    ("flags", "dropped", "count"),
    [("--ignore ward", "4 incomplete rows", 60), ("--group ward", "2 incomplete choice sets", 20)],
)
def test_incomplete_rows_identifiers_and_unseen_categories(
    run_cli, patients, flags, dropped, count
):
    patients.to_csv("data", index=False)
    command = f"train data -o model {flags}"
    assert "Dropped" not in run_cli(f"{command} --l2 0 --missing indicator").err
    assert "dose=missing" in maxent.load("model").weights_
    run_cli(f"{command} --l2 1 --categorical name")
    assert "name=p7" in maxent.load("model").weights_

    stderr = run_cli(f"{command} --summary").err
    assert f"Dropped {dropped}" in stderr and "--missing indicator" in stderr
    assert "Left out the text columns 'name'" in stderr and "name it in --categorical" in stderr
    assert json.loads(run_cli("evaluate --json model data").out)["n"] == count
    content = "ward,grade,dose\n" + "".join(f"0,{grade},1\n" for grade in "ABCcD")
    log_scores = np.log(
        parse_output(run_cli("predict model later", later=content)).iloc[:, -1].to_numpy()
    )
    log_scores -= 0 if "group" in flags else np.log1p(-np.exp(log_scores))
    training_grades = (patients[6:] if "group" in flags else patients.dropna())["grade"]
    assert_allclose(
        log_scores[3:],
        [log_scores[2], log_scores[:3] @ training_grades.value_counts(normalize=True).sort_index()],
    )


def test_a_python_model_with_identifiers_or_an_offset(run_cli, patients):
    X, y = patients[["name", "grade", "ward"]], patients["cured"]
    with pytest.warns(UserWarning, match="Left out"):
        model = maxent.LogisticRegression().fit(X, y)
    model.save("model")
    X.to_csv("data", index=False)
    assert_allclose(
        parse_output(run_cli("predict model data"))["p(1)"], model.predict_proba(X)[:, 1]
    )
    model.fit(X[["ward"]], y, offset=np.ones(60)).save("model")
    assert "command line cannot pass" in run_cli("predict model data", status=2).err


def test_summary_mentions_flags_and_accepts_a_weight_type(run_cli, patients):
    patients.assign(ward=patients["ward"] / 8 + 1).to_csv("data", index=False)
    command = "train data -o model --summary --ignore name --weight ward"
    assert "sampling weights" in run_cli(command).out
    assert "frequency weights" in run_cli(f"{command} --weight-type frequency").out
    assert "--l2 0" in run_cli(f"{command} --l2 1").out
