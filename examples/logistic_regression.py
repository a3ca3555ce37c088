"""A tutorial on logistic regression. It requires Matplotlib: pip install ".[plot]".

It shows its plots, or saves them if an output directory is passed as an argument.
"""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from maxent import SGD, LogisticRegression, MaxEnt, SeparationError, per_label, plot
from maxent.information import binary_cross_entropy, cross_entropy, entropy, kl_divergence

rng = np.random.default_rng(0)


def start_section(title, n_plots):
    print(f"\n{title}")
    figure = plt.figure(title, figsize=(4.5 * n_plots, 4), layout="constrained")
    figure.suptitle(title)
    return figure.subplots(1, n_plots)


def draw_boundary(ax, model, X, y, title):
    plot.decision_boundary(model, X, y, ax=ax).set(title=title, xlabel="x₁", ylabel="x₂")


# A score s = w · x + b is a log-odds: p / (1 - p) = exp(s). Solved for p, that is the sigmoid.
# The likelihood is the product of the probabilities of the observed labels. Its mean negative log
# is the cross-entropy: the entropy of the labels plus the model's KL divergence.
left, right = start_section("1. The sigmoid, odds and the likelihood", 2)
scores = np.linspace(-6, 6, 200)
left.plot(scores, expit(scores))
left.set(xlabel="log-odds", ylabel="probability")
right.plot(expit(scores), -np.log2(expit(scores)))
right.set(xlabel="probability given to the observed label", ylabel="loss, in bits")
p, q = [2 / 5, 3 / 5], [1 / 2, 1 / 2]
labels, y_prob = np.array([1, 0, 0, 1]), np.array([0.8, 0.3, 0.4, 0.7])
print(f"  A score of 2 is odds of {np.exp(2):.2f} to 1, and a probability of {expit(2):.3f}")
print(f"  H(2/5, 3/5) = {entropy(p, base=2):.5f} bits")
print(f"  Against a fair coin: cross-entropy {cross_entropy(p, q, base=2):.5f},", end=" ")
print(f"KL divergence {kl_divergence(p, q, base=2):.5f}")
print(f"  Likelihood of {labels} under {y_prob}: {np.prod(abs(1 - labels - y_prob)):.4f}")
print(f"  Binary cross-entropy: {binary_cross_entropy(labels, y_prob, base=2):.5f} bits")

# Any threshold between the two points classifies both, and a steeper curve is always more likely,
# so the likelihood has no maximum. An L2 penalty keeps the slope finite.
ax = start_section("2. Two points have no best fit", 1)
X, y, x_grid = [[1], [4]], [0, 1], np.linspace(0, 5, 200)[:, None]
try:
    LogisticRegression(l2=0).fit(X, y)
except SeparationError as error:
    print(f"  {error}")
for l2 in 1, 0.1, 0.001:
    model = LogisticRegression(l2=l2).fit(X, y)
    print(f"  l2={l2}: slope {model.weights_['x0']:.3f}")
    ax.plot(x_grid, model.predict_proba(x_grid)[:, 1], label=f"l2={l2}")
ax.scatter(X, y, color="black")
ax.legend()

# SGD uses the gradient of 50 points at a time. Newton's method also uses the Hessian.
axes = start_section("3. Gradient descent and Newton's method", 3)
X = np.vstack([rng.normal([0, 0], 4, (500, 2)), rng.normal([6, 5], 2, (500, 2))])
X, X_test, y, y_test = train_test_split(X, np.repeat([0, 1], 500), random_state=0)
scaler = StandardScaler().fit(X)  # Fit on the training set only, to avoid test set leakage.
X, X_test = scaler.transform(X), scaler.transform(X_test)
sgd = SGD(batch_size=50, epochs=200, learning_rate=0.2, decay=0.95)
for ax, name, solver, unit in (axes[0], "SGD", sgd, "epoch"), (axes[1], "Newton", "newton", "step"):
    accuracies = []

    def record_accuracy(state, accuracies=accuracies):
        accuracies.append([state.model.score(X, y), state.model.score(X_test, y_test)])

    with warnings.catch_warnings():  # SGD stops near the optimum, with a ConvergenceWarning.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(solver=solver, callback=record_accuracy).fit(X, y)
    print(f"  {name}: J = {model.objective_:.4f} after {len(accuracies)} {unit}s;", end=" ")
    print("accuracy {:.1%} in training, {:.1%} in the test".format(*accuracies[-1]))
    ax.plot(range(1, len(accuracies) + 1), accuracies, ".-", label=["train", "test"])
    ax.set(title=name, xlabel=unit, ylabel="accuracy")
    ax.legend()
draw_boundary(axes[2], model, X, y, "The fit")

# A higher threshold predicts the positive class less often: precision rises and recall falls.
ax = start_section("4. Moving the threshold", 1)
thresholds, rates = np.arange(1, 10) / 10, []
for threshold in thresholds:
    predicted = model.set_params(threshold=threshold).predict(X_test)
    rates.append([precision_score(y_test, predicted), recall_score(y_test, predicted)])
    print("  {:.1f}: precision {:.2f}, recall {:.2f}".format(threshold, *rates[-1]))
ax.plot(thresholds, rates, ".-", label=["precision", "recall"])
ax.set(xlabel="threshold")
ax.legend()


# The boundary is where the score is zero. It is linear in the features, but not necessarily in x.
def compute_linear_features(x, label):
    return {"1": label, "x₁": x[0] * label, "x₂": x[1] * label}


def compute_squared_features(x, label):
    return {"1": label, "x₁²": x[0] ** 2 * label, "x₂²": x[1] ** 2 * label}


axes = iter(start_section("5. Straight and round boundaries", 4))
for features, weights, low, high in (
    (compute_linear_features, {"1": -3, "x₁": 1, "x₂": 1}, -1, 4),
    (compute_squared_features, {"1": -1, "x₁²": 1, "x₂²": 1}, -2, 2),
):
    true_model = MaxEnt.from_weights(weights, classes=[0, 1], features=features)
    X = rng.uniform(low, high, (4000, 2))
    y = true_model.sample(X, random_state=0)
    fitted_model = MaxEnt(features, l2=0).fit(X, y)
    for name, model in ("Given", true_model), ("Fitted", fitted_model):
        formula = " ".join(f"{weight:+.2f}·{term}" for term, weight in model.weights_.items())
        print(f"  {name}: {formula} = 0")
        draw_boundary(next(axes), model, X[:500], y[:500], f"{name}: {formula}")

# Adding one vector to every class's weights changes no probability. So one class can be fixed at
# zero as the reference, or the weights can be symmetric, with a sum of zero.
left, right = start_section("6. Three classes", 2)
y = np.repeat([0, 1, 2], 200)
X = np.array([[0, 0], [3, 0], [1, 3]])[y] + rng.normal(0, 1.2, (600, 2))
symmetric = MaxEnt(per_label(lambda x: {"x₁": x[0], "x₂": x[1], "1": 1}), l2=0).fit(X, y)
reference = LogisticRegression(l2=0, reference=0).fit(X, y)
print(
    f"  Symmetric, a row a class:\n{np.reshape(np.asarray(symmetric.weights_), (3, 3)).T.round(2)}"
)
print(f"  With class 0 as the reference:\n{np.c_[reference.coef_, reference.intercept_].round(2)}")
difference = abs(symmetric.predict_proba(X) - reference.predict_proba(X)).max()
print(f"  Greatest difference in a probability: {difference:.0e}")
draw_boundary(left, symmetric, X, y, "Symmetric")
draw_boundary(right, reference, X, y, "With a reference class")

if len(sys.argv) > 1:
    for number in plt.get_fignums():
        plt.figure(number).savefig(Path(sys.argv[1]) / f"lesson{number}.png")
else:
    plt.show()
