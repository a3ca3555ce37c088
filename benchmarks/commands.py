"""Compare CLI commands with equivalent scripts, and file loading with the standard loaders."""

import compileall
import gzip
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import maxent
from benchmarks import data, peers, sequences
from benchmarks.measure import format_speedup, measure_call
from maxent.io import read_svmlight

HEADER = "Work", "Ours", "The peer", "Ratio", "Target"
TABLE_SCRIPT = """
import pickle, sys
from sklearn.linear_model import LogisticRegression
path, output, tol = sys.argv[1:]
if path.endswith(".csv"):
    import pandas as pd
    X = pd.read_csv(path)
    y, X = X.pop("y"), pd.get_dummies(X)
else:
    from sklearn.datasets import load_svmlight_file
    X, y = load_svmlight_file(path)
with open(output, "wb") as file:
    pickle.dump(LogisticRegression(solver="newton-cholesky", tol=float(tol)).fit(X, y), file)
"""
# Token features are precomputed, so their extraction is not timed.
CHAIN_SCRIPT = """
import os, pickle, sys, pycrfsuite
class Trainer(pycrfsuite.Trainer):
    def message(self, text):
        if text.startswith("Loss:") and float(text.split()[1]) <= float(sys.argv[2]):
            os._exit(0)
settings = {"c2": 0.5, "feature.possible_transitions": True, "delta": 1e-9, "epsilon": 1e-9}
trainer = Trainer("lbfgs", settings)
with open(sys.argv[1], "rb") as file:
    for pair in pickle.load(file):
        trainer.append(*pair)
trainer.train("")
sys.exit(f"CRFsuite stopped before reaching the target objective {sys.argv[2]}.")
"""


def _time_process(*arguments, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def _format_comparison(maxent_seconds, peer_seconds, target):
    return (
        f"{maxent_seconds:.3g} s",
        f"{peer_seconds:.3g} s",
        *format_speedup(peer_seconds / maxent_seconds, target),
    )


def _generate_million_rows(n_numeric_columns, levels):
    X, y = data.generate_dense(1_000_000, n_numeric_columns)
    random, table = np.random.default_rng(1), pd.DataFrame(X.round(4)).add_prefix("number")
    for size in levels:
        codes = (random.integers(0, size, len(y)) + y * (random.random(len(y)) < 0.1)) % size
        table[f"kind{size}"] = pd.Categorical.from_codes(codes, [f"level {k}" for k in range(size)])
    return table.assign(y=np.where(y, "yes", "no"))


def benchmark_training(directory, is_selected):
    yield HEADER
    compileall.compile_dir(Path(maxent.__file__).parent, quiet=1)  # Installers do the same.
    with tempfile.TemporaryDirectory() as name:
        temp_directory = Path(name)
        for label, shape in {
            "A million rows: 8 numbers, 4 categories": (8, (3, 8, 15, 30)),
            "A million rows: 20 numbers": (20, ()),
        }.items():
            if is_selected(label):
                _generate_million_rows(*shape).to_csv(
                    path := temp_directory / "table.csv", index=False
                )
                table = pd.read_csv(path)
                X = pd.get_dummies(table.drop(columns="y")).to_numpy(float)
                yield (
                    label,
                    *_format_comparison(
                        *_time_table_training(path, X, table["y"].to_numpy(str), temp_directory), 2
                    ),
                )
        if is_selected("a9a"):
            yield (
                "a9a",
                *_format_comparison(
                    *_time_table_training(
                        directory / "a9a/a9a.gz", *data.load_a9a(directory), temp_directory
                    ),
                    0.67,
                ),
            )
        if is_selected(label := "CoNLL-2000, built-in features"):
            yield label, *_format_comparison(*_time_chain_training(directory, temp_directory), 8)


def _time_table_training(path, X, y, temp_directory):
    maxent_seconds = _time_process(
        "-m", "maxent", "train", path, "-o", temp_directory / "maxent_model", repeats=4
    )
    optimum = maxent.load(temp_directory / "maxent_model").objective_
    for tol in peers.TOLERANCES:
        script = "-c", TABLE_SCRIPT, path, temp_directory / "peer_model", tol
        _time_process(*script, repeats=1)
        model = pickle.loads((temp_directory / "peer_model").read_bytes())
        if peers.compute_objective(model, X, y) <= optimum * (1 + peers.OBJECTIVE_TOLERANCE):
            return maxent_seconds, _time_process(*script)
    raise AssertionError(f"The peer did not reach the objective {optimum} at tol={tol}.")


def _time_chain_training(directory, temp_directory):
    """CRFsuite has no constraints, so its target is the unconstrained J at the same tolerance."""
    path, features = directory / "conll2000/train.txt.gz", maxent.WordFeatures(2)
    maxent_seconds = _time_process(
        "-m", "maxent", "train", path, "-o", temp_directory / "maxent_model", repeats=2
    )
    X, y = sequences.load_chunks(directory, "train")
    target_objective = maxent.CRF(features, boundaries=False, constraints=None).fit(X, y).objective_
    transformed_tokens = [list(map(features.unigrams.token_transform, x)) for x in X]
    pairs = list(zip(sequences.expand_template(features, transformed_tokens), y, strict=True))
    (temp_directory / "tokens").write_bytes(pickle.dumps(pairs))
    return maxent_seconds, _time_process(
        "-c", CHAIN_SCRIPT, temp_directory / "tokens", target_objective, repeats=1
    )


def benchmark_files(directory, is_selected):
    yield HEADER
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "file"
        if is_selected(label := "Reading svmlight: a9a"):
            path.write_bytes(gzip.decompress((directory / "a9a/a9a.gz").read_bytes()))
            yield label, *_compare_loaders(read_svmlight, load_svmlight_file, path, path)
        if is_selected(label := "Reading svmlight: 20newsgroups, tf-idf"):
            dump_svmlight_file(*data.load_newsgroups(directory, "tf-idf"), str(path))
            yield label, *_compare_loaders(read_svmlight, load_svmlight_file, path, path)
        for label, fit in {
            "Loading a CRF": lambda: maxent.CRF(maxent.WordFeatures()).fit(
                *sequences.load_treebank(directory, "train")
            ),
            "Loading a MaxEnt of 77 labels": lambda: maxent.MaxEnt(maxent.Words()).fit(
                *data.load_banking_texts(directory)
            ),
            "Loading a regression on dicts": _fit_one_weight_per_name,
        }.items():
            if is_selected(label):
                (model := fit()).save(path)
                (pickled := path.with_suffix(".pickle")).write_bytes(
                    pickle.dumps(dict(model.weights_))
                )
                row = _compare_loaders(
                    maxent.load, lambda file: pickle.loads(file.read_bytes()), path, pickled
                )
                yield f"{label}: {len(model.weights_):,} weights", *row


def _fit_one_weight_per_name():
    X = [{f"word{j}": 1 for j in range(i, 500_000, 10_000)} for i in range(10_000)]
    return maxent.LogisticRegression().fit(X, np.arange(len(X)) % 2)


def _compare_loaders(maxent_loader, peer_loader, maxent_path, peer_path):
    runs = (
        measure_call(lambda call=call, path=path: call(path), list, lambda _: None, repeats=5)
        for call, path in ((maxent_loader, maxent_path), (peer_loader, peer_path))
    )
    return _format_comparison(*(run.seconds for run in runs), 1)
