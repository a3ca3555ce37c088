"""A demonstration of each plot in maxent.plot. It requires Matplotlib: pip install ".[plot]".

It shows the plots, or saves them if an output directory is passed as an argument.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from maxent import CRF, CrossValidated, LogisticRegression, MaxEnt, WordFeatures, per_label, plot
from maxent.io import read_conll, read_table

data_directory, rng = Path(__file__).parent / "data", np.random.default_rng(0)
figures = {
    name: plt.figure(name, size, layout="constrained")
    for name, size in (("overview", (13, 4.2)), ("fit", (13, 3.8)))
}
boundary, weights, transitions = figures["overview"].subplots(1, 3, width_ratios=[1, 0.85, 1.15])
history, expectations, path = figures["fit"].subplots(1, 3)


def compute_quadratic_features(point):
    u, v = point
    return {"1": 1, "u": u, "v": v, "uu": u * u, "uv": u * v, "vv": v * v}


y = np.repeat([0, 1, 2], 120)
X = np.array([[0, 0], [3, 1], [1, 3]])[y] + rng.normal(size=(360, 2)) * np.c_[[1.6, 0.6, 0.8]][y]
plot.decision_boundary(
    MaxEnt(per_label(compute_quadratic_features)).fit(X, y), X, y, ax=boundary
).set_title("decision_boundary")

X, y = read_table(data_directory / "adult/adult.csv.gz")
X = X.rename(columns={"marital-status": "status", "workclass": "work"})
numeric_columns = X.select_dtypes("number")
X[numeric_columns.columns] = (numeric_columns - numeric_columns.mean()) / numeric_columns.std()
model = LogisticRegression(l2=20).fit(X, y)
plot.weights(model.summary(X, y), 14, ax=weights).set_title("weights")
plot.history(model, ax=history).set_title("history")
plot.expectations(model, X, y, ax=expectations).set_title("expectations")
plot.path(CrossValidated(LogisticRegression(), over="l1").fit(X, y), 5, ax=path).set_title("path")

tagger = CRF(WordFeatures()).fit(*read_conll(data_directory / "treebank/train.tsv.gz"))
plot.transitions(tagger, ax=transitions).set_title("transitions")

if len(sys.argv) > 1:
    for name, figure in figures.items():
        figure.savefig(Path(sys.argv[1]) / f"{name}.png", dpi=90)
else:
    plt.show()
