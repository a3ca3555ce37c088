"""Jaynes's die: the maximum-entropy distribution over the faces, given only the mean."""

from maxent import Distribution, InfeasibleError, SeparationError

faces = [1, 2, 3, 4, 5, 6]
for mean in 3.5, 4.5, 6, 7:
    try:
        die = Distribution().fit(faces, targets=[mean])
        print(f"Mean {mean}: {die.probabilities_.round(3)}, with entropy {die.entropy_:.4f}")
    except (SeparationError, InfeasibleError) as error:
        print(f"Mean {mean}: {error}")

# Each additional constraint is a feature, and can only lower the entropy.
features = {"pips": lambda face: face, "even": lambda face: face % 2 == 0}
die = Distribution(features).fit(faces, targets={"pips": 4.5, "even": 0.5})
print(
    f"Mean 4.5, even half the time: {die.probabilities_.round(3)}, with entropy {die.entropy_:.4f}"
)
print("Ten throws:", die.sample(10, random_state=0))
