"""A credit-scoring style report on who earns over $50,000, with each effect's uncertainty."""

from pathlib import Path

from maxent import LogisticRegression, SeparationError, likelihood_ratio_test
from maxent.io import read_table

X, y = read_table(Path(__file__).parent / "data/adult/adult.csv.gz", target="income")
X["age beyond 50"] = (X["age"] - 50).clip(lower=0)
X = X.fillna({"workclass": "Unknown"})  # An unpenalized fit would drop those rows.
reference_levels = {"workclass": "Private", "marital-status": "Never-married"}

# A level with no positive labels causes separation: its odds ratio would be zero.
try:
    LogisticRegression(l2=0, categorical=reference_levels).fit(X, y)
except SeparationError as error:
    print(error, end="\n\n")

# One fix is to merge such levels. The other is Firth's correction, which keeps them.
X_merged = X.replace(
    {"Without-pay": "Unknown", "Never-worked": "Unknown", "Married-AF-spouse": "Married-civ-spouse"}
)
model = LogisticRegression(l2=0, categorical=reference_levels).fit(X_merged, y)
print(
    model.summary(X_merged, y, covariance="robust"), model.marginal_effects(X_merged, y), sep="\n\n"
)

X_reduced = X_merged.drop(columns="workclass")
reduced_model = LogisticRegression(l2=0).fit(X_reduced, y)
test = likelihood_ratio_test(reduced_model.summary(X_reduced, y), model.summary(X_merged, y))
print(f"\nWithout the class of work: chi-squared {test.statistic:.1f}, p = {test.p_value:.1g}")

firth_summary = LogisticRegression(firth=True, categorical=reference_levels).fit(X, y).summary(X, y)
print("\nWith Firth's correction, levels of a few people get wide intervals:")
print(firth_summary.to_frame().filter(regex="Without-pay|AF-spouse", axis=0)[["lower", "upper"]])
