"""Grid rows that compare each CLI command with an equivalent script, as separate processes."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from sklearn.datasets import dump_svmlight_file

from benchmarks import data, sequences
from benchmarks.grid.cells import measure_cell
from benchmarks.grid.classifiers import generate_mixed_table

COMMANDS = "train", "predict", "evaluate", "inspect"
TABLE_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.linear_model import LogisticRegression
command, path, saved, output = sys.argv[1:]
if command != "train":
    model = pickle.load(open(saved, "rb"))
if command == "inspect":
    sys.exit(print(pd.Series(model.coef_[0]).sort_values(key=abs).tail(20)))
if path.endswith(".csv"):
    X = pd.read_csv(path)
    y, X = X.pop("y"), pd.get_dummies(X)
else:
    from sklearn.datasets import load_svmlight_file
    X, y = load_svmlight_file(path)
if command == "train":
    solver = "newton-cholesky" if path.endswith(".csv") else "newton-cg"
    pickle.dump(LogisticRegression(solver=solver).fit(X, y), open(saved, "wb"))
elif command == "predict":
    pd.DataFrame(model.predict_proba(X)).assign(best=model.predict(X)).to_csv(output, index=False)
else:
    from sklearn.metrics import log_loss
    print(model.score(X, y), log_loss(y, model.predict_proba(X), normalize=False))
"""
# This script uses the features of `WordFeatures` and maxent's default penalty.
SEQUENCE_SCRIPT = """
import itertools, math, sys, pycrfsuite
command, path, saved, output = sys.argv[1:]
def describe_word(word):
    shape = "".join(key for key, _ in itertools.groupby("d" if c.isdigit() else "x" for c in word))
    ends = [word[:n] for n in range(1, 5)] + [word[-n:] for n in range(1, 6)]
    return [word.lower(), word, shape, *ends]
def extract_features(words):
    rows = [["_"] * 12] * 2 + list(map(describe_word, words)) + [["_"] * 12] * 2
    for a, b, c, d, e in zip(*(rows[i:] for i in range(5))):
        context = [a[0], e[0], *(row[j] for row in (b, d) for j in (0, 2, 8, 9))]
        ngrams = [f"{b[0]}/{c[0]}", f"{c[0]}/{d[0]}", f"{b[2]}/{c[2]}/{d[2]}"]
        yield ["bias", *(f"{j}:{value}" for j, value in enumerate(c + context + ngrams))]
if command != "train":
    (tagger := pycrfsuite.Tagger()).open(saved)
if command == "inspect":
    sys.exit(print(sorted(tagger.info().state_features.items(), key=lambda p: -abs(p[1]))[:20]))
blocks = open(path).read().strip().split("\\n\\n")
sentences = [list(zip(*map(str.split, block.splitlines()))) for block in blocks]
if command == "train":
    trainer = pycrfsuite.Trainer("lbfgs", {"c2": 0.5, "feature.possible_transitions": True}, False)
    for words, tags in sentences:
        trainer.append(list(extract_features(words)), tags)
    sys.exit(trainer.train(saved))
lines, n_correct, log_likelihood = [], 0, 0.0
for words, tags in sentences:
    predicted = tagger.tag(list(extract_features(words)))
    if command == "predict":
        lines += [*map(" ".join, zip(words, predicted)), ""]
    else:
        n_correct += sum(map(str.__eq__, predicted, tags))
        log_likelihood += math.log(tagger.probability(tags))
open(output, "w").write("\\n".join(lines)) if lines else print(n_correct, log_likelihood)
"""


def _create_process_call(*arguments):
    return partial(
        subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True
    )


def _measure_command_row(name, path, script):
    model, peer_model, output = (
        path.with_name(file_name) for file_name in ("maxent_model", "peer_model", "output")
    )
    maxent_arguments = [path, "-o", model], [model, path, "-o", output], [model, path], [model]
    cells = [
        measure_cell(
            _create_process_call("-m", "maxent", command, *arguments),
            _create_process_call("-c", script, command, path, peer_model, output),
        )
        for command, arguments in zip(COMMANDS, maxent_arguments, strict=True)
    ]
    return name, *cells


def benchmark_commands(directory, is_selected):
    yield "File", *(f"`{command}`" for command in COMMANDS)
    with tempfile.TemporaryDirectory() as temp_directory:
        for n_rows in 300, 300_000:
            if is_selected(name := f"CSV: {n_rows:,} rows"):
                X, y = generate_mixed_table(n_rows, (5, 12, 40))
                X.round(4).assign(y=y).to_csv(
                    path := Path(temp_directory) / "data.csv", index=False
                )
                yield _measure_command_row(name, path, TABLE_SCRIPT)
            if is_selected(name := f"svmlight: {n_rows:,} rows"):
                path = Path(temp_directory) / "data.svm"
                dump_svmlight_file(
                    *data.generate_sparse(n_rows, 20_000, 2), str(path), zero_based=False
                )
                yield _measure_command_row(name, path, TABLE_SCRIPT)
        for n_tokens in 1_000, 50_000:
            if is_selected(name := f"CoNLL: {n_tokens:,} tokens"):
                pairs = zip(*sequences.generate_sequences(n_tokens, 8), strict=True)
                lines = (
                    "".join(f"w{x} t{y}\n" for (x,), y in zip(*pair, strict=True)) for pair in pairs
                )
                (path := Path(temp_directory) / "data.conll").write_text("\n".join(lines))
                yield _measure_command_row(name, path, SEQUENCE_SCRIPT)
