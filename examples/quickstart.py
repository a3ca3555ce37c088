"""Predict a first name's gender from feature functions.

The names are Mark Kantrowitz and Bill Ross's; see data/names/README.
"""

from pathlib import Path

from sklearn.model_selection import train_test_split

from maxent import MaxEnt, per_label

DATA = Path(__file__).parent / "data" / "names"


def vowel_end(name, gender):
    """A function f(x, y) is one feature."""
    return name[-1] in "aeiy" and gender == "female"


def extract_spelling_features(name):
    """A function g(x) returns attributes, which per_label pairs with every label."""
    name = name.lower()
    return {"bias": 1, "first": name[0], "last": name[-1], "last2": name[-2:], "last3": name[-3:]}


pairs = [
    (name.strip(), gender)
    for gender in ("female", "male")
    for name in (DATA / f"{gender}.txt").read_text().splitlines()
]
names, held_out_names, genders, held_out_genders = train_test_split(
    *zip(*pairs, strict=True), test_size=0.2, random_state=0
)

model = MaxEnt([vowel_end, per_label(extract_spelling_features)]).fit(names, genders)
print(f"Held-out accuracy: {model.score(held_out_names, held_out_genders):.1%}")

print("\nStrongest weights")
for feature, weight in model.weights_.strongest(8).items():
    print(f"  {feature!s:26}{weight:+.3f}")

# Without a penalty the two columns would be equal; with one they differ by weight * l2 / n.
empirical = model.empirical_expectation(names, genders)
expected = model.model_expectation(names)
print(f"\n{'Expectations':26}{'empirical':>11}{'model':>9}")
for feature in ["vowel_end", ("last=a", "female"), ("last=a", "male"), ("last=n", "male")]:
    print(f"  {feature!s:24}{empirical[feature]:11.4f}{expected[feature]:9.4f}")
