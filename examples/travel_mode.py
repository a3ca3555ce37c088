"""How travelers choose among air, train, bus and car, and their value of travel time."""

from pathlib import Path

import numpy as np
import pandas as pd

from maxent import ConditionalLogit

trips = pd.read_csv(Path(__file__).parent / "data/travel_mode/modechoice.csv", sep=";")
columns = {"invc": "fare", "invt": "minutes", "ttme": "minutes waiting"}
X, y = trips[list(columns)].rename(columns=columns), trips["choice"]
modes = trips["mode"].map({1: "air", 2: "train", 3: "bus", 4: "car"})
choice_sets = {"groups": trips["individual"], "alternatives": modes}

model = ConditionalLogit(constants=True, reference="car")
summary = model.fit(X, y, **choice_sets).summary(X, y, **choice_sets)
print(summary)

# The value of time is the fare with the same utility as an hour. The delta method gives its error.
fare, minutes = model.weights_["fare"], model.weights_["minutes"]
gradient = 60 * np.array([-minutes / fare**2, 1 / fare])
standard_error = np.sqrt(gradient @ summary.covariance[:2, :2] @ gradient)
print(
    f"\nAn hour of travel is worth ${60 * minutes / fare:.0f}, with a standard error of "
    f"${standard_error:.0f}."
)
print(
    f"\nPercent change in each share, for 1% more "
    f"time:\n{model.elasticities(X, 'minutes', **choice_sets).round(2)}"
)
