"""A maximum-entropy grammar: constraint weights that explain the frequency of each output form."""

from pathlib import Path

from maxent import ConditionalLogit
from maxent.io import read_tableaux

X, y, groups, candidates = read_tableaux(Path(__file__).parent / "data/grammar/onsets.txt")

# X contains the negated violation counts. Nonnegative weights ensure that no violation is rewarded,
# and a Gaussian prior with variance 100 keeps the weights finite if a form is never observed.
grammar = ConditionalLogit(bounds=(0, None), likelihood="multinomial", l2=1 / 100).fit(X, y, groups)
for constraint, weight in grammar.weights_.items():
    print(f"{constraint:10} {weight:5.2f}")

print("\ntableau  form  heard  probability")
for row in zip(groups, candidates, y, grammar.predict_proba(X, groups), strict=True):
    print("{:7}  {:4}  {:5.0f}  {:11.3f}".format(*row))
