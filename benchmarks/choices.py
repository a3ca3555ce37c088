"""Compare choice models with xlogit, and fits with standard errors with statsmodels."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import xlogit
from scipy.special import log_softmax

from benchmarks import data, peers
from benchmarks.measure import format_speedup, measure_call
from maxent import ConditionalLogit, LogisticRegression
from maxent.io import wide_to_long

HEADER = "Data", "Work", "Ours", "The peer", "Ratio", "Target", "Our memory", "Its memory"


def load_travel_mode(directory):
    table = pd.read_csv(directory / "travel_mode/modechoice.csv", sep=";")
    X = table[["gc", "ttme"]].assign(hinc_air=table["hinc"] * (table["mode"] == 1))
    return X, table["choice"], table["individual"], table["mode"], 4


def load_swissmetro(directory):
    wide = pd.read_csv(directory / "swissmetro/swissmetro.dat.gz", sep="\t")
    wide = wide[wide["PURPOSE"].isin([1, 3]) & (wide["CHOICE"] != 0)]
    wide = wide.assign(CHOICE=wide["CHOICE"].map({1: "TRAIN", 2: "SM", 3: "CAR"}))
    long = wide_to_long(wide, "CHOICE", ["TT", "CO"], "AV", sep="_")
    pays_fare = (long["GA"] == 0) | (long["alternative"] == "CAR")
    X = pd.DataFrame({"cost": long["CO"] * pays_fare / 100, "time": long["TT"] / 100})
    return X, long["CHOICE"], long["group"], long["alternative"], "SM"


def load_heating(directory):
    long = wide_to_long(pd.read_csv(directory / "heating/heating_wide.csv"), "depvar", ["ic", "oc"])
    return long[["ic", "oc"]], long["depvar"], long["group"], long["alternative"], "hp"


def load_electricity(directory):
    table = pd.read_csv(directory / "electricity/electricity_long.csv.gz")
    X = table[["pf", "cl", "loc", "wk", "tod", "seas"]]
    return X, table["choice"], table["chid"], table["alt"], None


def generate_choices(n_sets, n_alternatives, n_columns, directory=None):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_sets * n_alternatives, n_columns))
    scores = (X @ random.normal(0, 0.5, n_columns)).reshape(n_sets, -1)
    choices = np.argmax(scores + random.gumbel(size=scores.shape), axis=1)
    groups, alternatives = np.indices(scores.shape).reshape(2, -1)
    return (
        pd.DataFrame(X).add_prefix("x"),
        1 * (alternatives == choices[groups]),
        groups,
        alternatives,
        0,
    )


CHOICE_TASKS = {
    "Travel mode, 210 choices": load_travel_mode,
    "Heating, 900": load_heating,
    "Electricity, 4,308": load_electricity,
    "Swissmetro, 6,768": load_swissmetro,
    "100,000 among 4, 8 columns": partial(generate_choices, 100_000, 4, 8),
    "100,000 among 10, 20 columns": partial(generate_choices, 100_000, 10, 20),
}


def benchmark_conditional_logit(directory, is_selected):
    yield HEADER
    for name, load in CHOICE_TASKS.items():
        if is_selected(name):
            for with_errors, label, target in (False, "The fit", 4), (True, "With errors", 20):
                yield name, label, *_measure_choice_row(*load(directory), with_errors, target)


def _measure_choice_row(X, y, groups, alternatives, reference, with_errors, target):
    constants = reference is not None

    def fit_maxent():
        model = ConditionalLogit(constants=constants, reference=reference)
        model.fit(X, y, groups, alternatives)
        if with_errors:
            model.summary(X, y, groups=groups, alternatives=alternatives)
        return np.asarray(model.weights_)

    # xlogit needs a row per alternative per set. Padding and adding constants are not timed.
    set_indices, (codes, labels) = pd.factorize(groups)[0], pd.factorize(alternatives, sort=True)
    dummies = np.eye(len(labels))[codes][:, (labels != reference) & constants]
    padded = np.zeros((set_indices.max() + 1, len(labels), X.shape[1] + dummies.shape[1] + 2))
    padded[set_indices, codes] = np.column_stack([X, dummies, y, np.ones(len(y))])
    table, choices, available = (
        array.copy() for array in (padded[..., :-2], padded[..., -2], padded[..., -1])
    )
    ids, alts = np.indices(choices.shape).reshape(2, -1)
    names = [f"x{j}" for j in range(table.shape[2])]

    def fit_peer(tol, skip_summary=False):
        model = xlogit.MultinomialLogit()
        model.fit(
            *(table.reshape(-1, len(names)), choices.ravel(), names, alts, ids),
            avail=None if available.all() else available.ravel(),
            tol_opts={"ftol": tol},
            skip_std_errs=skip_summary or not with_errors,
            verbose=0,
        )
        return model.coeff_

    def compute_objective(weights):
        return -log_softmax(np.where(available, table @ weights, -np.inf), axis=1)[
            choices > 0
        ].sum()

    return _compare_with_peer(fit_maxent, fit_peer, compute_objective, target)


def _compare_with_peer(fit_maxent, fit_peer, compute_objective, target):
    """Time both fits, with the peer at the largest tolerance that reaches maxent's optimum."""
    maxent_run = measure_call(fit_maxent, fit_maxent, compute_objective)
    for tol in [1, 0.1, *peers.TOLERANCES[::2]]:
        fit = partial(fit_peer, tol)
        peer_run = measure_call(partial(fit, skip_summary=True), list, compute_objective, repeats=0)
        if peer_run.summary <= maxent_run.summary * (1 + peers.OBJECTIVE_TOLERANCE):
            peer_run = measure_call(
                fit, list, compute_objective, repeats=3 if peer_run.seconds < 0.3 else 1
            )
            times = (f"{1e3 * run.seconds:,.1f} ms" for run in (maxent_run, peer_run))
            memory = (f"{run.megabytes:.0f} MB" for run in (maxent_run, peer_run))
            return *times, *format_speedup(peer_run.seconds / maxent_run.seconds, target), *memory
    raise AssertionError(
        f"The peer's objective is {peer_run.summary} at tol={tol}; "
        f"expected at most {maxent_run.summary}."
    )


def load_adult(directory):
    """Load adult, dummy-coded. Merge separated levels and drop the redundant education number."""
    table = pd.read_csv(directory / "adult/adult.data.gz", header=None, skipinitialspace=True)
    table, y = table.drop(columns=[4, 14]), (table[14] == ">50K").to_numpy(int)
    for column in table.select_dtypes(exclude="number"):
        levels = table[column]
        has_positives = pd.Series(y).groupby(levels).transform("max") > 0
        # The levels for unknown occupation and unknown work class would be collinear.
        table[column] = levels.where(
            has_positives & ((levels != "?") | (column != 6)), levels.mode()[0]
        )
    return pd.get_dummies(table, drop_first=True).to_numpy(float), y


def benchmark_summaries(directory, is_selected):
    yield HEADER
    for name, load in {"adult": load_adult, "letter": data.load_letter}.items():
        if is_selected(name):
            yield name, "Fit and `summary`", *_measure_summary_row(*load(directory))


def _measure_summary_row(X, y):
    codes, X_with_intercept = (
        np.unique(y, return_inverse=True)[1],
        sm.add_constant(X, prepend=False),
    )

    def fit_maxent():
        return np.asarray(LogisticRegression(l2=0).fit(X, y).summary(X, y).estimate)

    def fit_peer(tol, skip_summary=False):
        if codes.max() == 1:
            model, start = sm.Logit(codes, X_with_intercept), None
        else:  # Newton's method diverges from zero, and the other solvers are much slower.
            model = sm.MNLogit(codes, X_with_intercept)
            start = model.fit(method="lbfgs", maxiter=50, disp=0, skip_hessian=True).params.ravel(
                "F"
            )
        result = model.fit(start, disp=0, tol=tol)
        if not skip_summary:
            result.summary()
        return result.params

    def compute_objective(weights):
        scores = np.insert(
            X_with_intercept @ weights.reshape(X_with_intercept.shape[1], -1), 0, 0, axis=1
        )
        return -log_softmax(scores, axis=1)[np.arange(len(codes)), codes].sum()

    return _compare_with_peer(fit_maxent, fit_peer, compute_objective, 8)
