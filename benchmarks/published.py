"""Reproduce published estimates on data that cannot be distributed with the tests."""

import numpy as np

from benchmarks import choices
from maxent import ConditionalLogit
from maxent.io import read_tableaux


def _name_constants(**values):
    return {("constant", name): value for name, value in values.items()}


# Each entry has a loader, and the estimates, standard errors and log-likelihood as published.
CHOICE_RESULTS = {
    "Travel mode (Greene)": (
        choices.load_travel_mode,
        {"gc": "-0.0155015", "ttme": "-0.0961246", "hinc_air": "0.0132870"}
        | {("constant", 1): "5.207433", ("constant", 2): "3.869036", ("constant", 3): "3.163190"},
        "0.0044080 0.0104398 0.0102624 0.779055 0.443127 0.450266",
        "-199.1284",
    ),
    "Swissmetro (Biogeme, pylogit)": (
        choices.load_swissmetro,
        _name_constants(CAR="-0.154632", TRAIN="-0.701187")
        | {"cost": "-1.083791", "time": "-1.277860"},
        "0.043235 0.054874 0.051830 0.056883",
        "-5331.252",
    ),
    "Heating (mlogit)": (
        lambda directory: (*choices.load_heating(directory)[:-1], None),
        {"ic": "-0.0062319", "oc": "-0.0045801"},
        "0.0003528 0.0003222",
        "-1095.237",
    ),
    "Heating, with constants": (
        choices.load_heating,
        {"ic": "-0.0015332", "oc": "-0.0069964"}
        | _name_constants(ec="1.6588459", er="1.8534370", gc="1.7109793", gr="0.3082633"),
        "0.0006209 0.0015541",
        "",
    ),
}
# Each entry has a file name, estimator settings, and the weights or the log-likelihood.
GRAMMAR_RESULTS = {
    "Hungarian": (
        "sample_hu_wug.txt",
        {},
        "3.581 2.223 0.950 1.052 1.939 1.037 0.433 0.368 0.688 0.805",
        "",
    ),
    "White, saltation": (
        "sample_whiteSalt_data_file.txt",
        {"prior_mean": [0, 0, 1.3, 3.65], "l2": 1 / 0.6},
        "2.5877273 0.8014478 1.3000000 1.0622343",
        "",
    ),
    "White, saltation, an even prior": (
        "sample_whiteSalt_data_file.txt",
        {"prior_mean": [0, 0, 2.27, 2.27], "l2": 1 / 0.6},
        "2.0607951 0.6888778 2.2700000 0.2091823",
        "",
    ),
    "White, control": (
        "sample_whiteCtrl_data_file.txt",
        {"prior_mean": [0, 0, 1.3, 3.65], "l2": 1 / 0.6},
        "1.9372214 0.6600614 0.0000000 3.6500000",
        "",
    ),
    "Shona": ("Shona_tableaux.csv", {"l2": 1e-6, "bounds": (0, 10)}, "", "-874.2246"),
}


def _format_max_difference(actual, published):
    """Format the maximum absolute difference, after rounding `actual` to the published digits."""
    pairs = zip(actual, published, strict=False)
    differences = [
        abs(round(float(value), len(text.partition(".")[2])) - float(text)) for value, text in pairs
    ]
    return (
        "" if not differences else f"{max(differences):.0e}" if max(differences) > 1e-12 else "none"
    )


def compare_published_results(directory, is_selected):
    yield "Result", "Estimates differ by", "Errors differ by", "Log-likelihood", "Published"
    for name, (load, estimates, errors, likelihood) in CHOICE_RESULTS.items():
        if is_selected(name):
            X, y, groups, alternatives, reference = load(directory)
            model = ConditionalLogit(constants=reference is not None, reference=reference)
            model.fit(X, y, groups, alternatives)
            summary = model.summary(X, y, groups=groups, alternatives=alternatives)
            yield (
                name,
                _format_max_difference(map(summary.estimate.get, estimates), estimates.values()),
                _format_max_difference(map(summary.standard_error.get, estimates), errors.split()),
                f"{summary.log_likelihood:.4f}",
                likelihood,
            )
    for name, (file, settings, weights, likelihood) in GRAMMAR_RESULTS.items():
        if is_selected(name):
            X, y, groups, _ = read_tableaux(directory / "tableaux_maxent_ot" / file)
            model = ConditionalLogit(likelihood="multinomial", **{"bounds": (0, None)} | settings)
            model.fit(X, y, groups)
            difference = _format_max_difference(np.asarray(model.weights_), weights.split())
            yield (
                f"{name} (maxent.ot)",
                difference,
                "",
                f"{model.log_likelihood(X, y, groups):.4f}",
                likelihood,
            )
