"""The three-toed sloth's distribution, from presence-only data (Phillips and others, 2006)."""

from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from maxent import Distribution
from maxent.io import read_table

path = Path(__file__).parent / "data/bradypus/bradypus.csv.gz"
sites, presence = read_table(path, target="presence", categorical=["ecoreg"])
climate = sites.drop(columns="ecoreg")
climate = (
    climate - climate.mean()
) / climate.std()  # Standardize, so one penalty fits all columns.
features = climate.join((climate**2).add_suffix("²")).join(sites["ecoreg"])

# The distribution over sites has maximum entropy subject to feature means near the observed means.
# The L1 penalty sets the slack, and a feature whose mean is within it gets zero weight.
held_out = np.arange(len(sites)) % 4 == 0
model = Distribution(l1=3).fit(features[~held_out], counts=presence[~held_out])
print(f"{np.count_nonzero(model.weights_)} of {len(model.weights_)} features have a weight:")
for name, weight in model.weights_.strongest(5).items():
    print(f"  {name:14} {weight:+.2f}")
suitability = model.probabilities(features[held_out])
print(f"Held-out AUC: {roc_auc_score(presence[held_out], suitability):.2f}")
