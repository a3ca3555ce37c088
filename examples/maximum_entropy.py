"""Why the maximum-entropy distribution is the maximum-likelihood log-linear model."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr

from maxent import MaxEnt
from maxent.information import empirical_distribution

# 1. Observations: the word before "book", and whether "book" was then a noun, verb or adjective.
counts = {
    ("the", "noun"): 16, ("the", "verb"): 1, ("the", "adjective"): 3,
    ("a", "noun"): 8, ("a", "adjective"): 2,
    ("to", "noun"): 2, ("to", "verb"): 12,
    ("will", "noun"): 1, ("will", "verb"): 4, ("will", "adjective"): 1,
}  # fmt: skip
pairs = [pair for pair, count in counts.items() for _ in range(count)]
X, y = zip(*pairs, strict=True)
words, tags = sorted(set(X)), sorted(set(y))
pair_frequencies, word_frequencies = empirical_distribution(pairs), empirical_distribution(X)
joint = np.array([[pair_frequencies.get((word, tag), 0) for tag in tags] for word in words])
word_marginal = np.array([[word_frequencies[word]] for word in words])

# 2. Feature functions select the statistics of the observations that the model must match.
features = {
    "noun after an article": lambda word, tag: word in ("a", "the") and tag == "noun",
    "verb after to or will": lambda word, tag: word in ("to", "will") and tag == "verb",
    "adjective": lambda word, tag: tag == "adjective",
}
F = np.array([[[f(word, tag) for tag in tags] for word in words] for f in features.values()], float)


# 3. The constraint: under p(tag | word), each feature's mean equals its observed mean.
def compute_feature_means(distribution):
    return (F * distribution).sum(axis=(1, 2))


def compute_constraint_residuals(p):
    p = p.reshape(joint.shape)
    return np.append(
        compute_feature_means(word_marginal * p) - compute_feature_means(joint), p.sum(axis=1) - 1
    )


# 4. Many distributions satisfy it. Maximize the conditional entropy over all twelve probabilities.
def compute_entropy(p):
    return (word_marginal * entr(p.reshape(joint.shape))).sum()


max_entropy = minimize(
    lambda p: -compute_entropy(p),
    np.full(joint.size, 1 / len(tags)),
    method="SLSQP",
    bounds=[(1e-9, 1)] * joint.size,
    constraints={"type": "eq", "fun": compute_constraint_residuals},
    tol=1e-14,
).x.reshape(joint.shape)

# 5. Independently, fit three weights by maximizing the likelihood of p ∝ exp(w · f).
model = MaxEnt(features, l2=0).fit(X, y)
max_likelihood = model.predict_proba(words)

print(f"{'Feature':24}{'observed':>10}{'model':>8}{'weight':>8}")
observed, expected = model.empirical_expectation(X, y), model.model_expectation(X)
for name in features:
    print(f"{name:24}{observed[name]:10.4f}{expected[name]:8.4f}{model.weights_[name]:8.3f}")
print(f"\np({', '.join(tags)})\n{'':6}{'observed':20}{'greatest entropy':20}greatest likelihood")
for word, *rows in zip(words, joint / word_marginal, max_entropy, max_likelihood, strict=True):
    print(f"{word:6}" + "".join(f"{' '.join(f'{p:.3f}' for p in row):20}" for row in rows))

# The weights are the constraints' Lagrange multipliers, so the two optimal values are also equal.
print(f"\nGreatest difference in a probability: {abs(max_entropy - max_likelihood).max():.0e}")
print(f"Entropy of the observed frequencies:  {compute_entropy(joint / word_marginal):.6f}")
print(f"Greatest entropy:                     {compute_entropy(max_entropy):.6f}")
print(f"Least mean loss:                      {-model.log_likelihood(X, y) / len(X):.6f}")
