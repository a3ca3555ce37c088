"""The names under which model files and pickles store the built-in estimators."""

from pkgutil import resolve_name

# A public path stays valid if the class's module moves, and is imported only when it is resolved.
_ESTIMATOR_PATHS = {
    "ConditionalLogit": "maxent:ConditionalLogit",
    "CRF": "maxent:CRF",
    "CrossValidated": "maxent:CrossValidated",
    "Distribution": "maxent:Distribution",
    "GraphCRF": "maxent:GraphCRF",
    "HMM": "maxent:HMM",
    "LogisticRegression": "maxent:LogisticRegression",
    "LogLinear": "maxent:LogLinear",
    "MaxEnt": "maxent:MaxEnt",
    "NaiveBayes": "maxent:NaiveBayes",
}


def get_estimator_class(stored_name: str) -> type:
    """Return the class registered as `stored_name`. Raise KeyError if the name is unknown."""
    estimator_class: type = resolve_name(_ESTIMATOR_PATHS[stored_name])
    return estimator_class


def find_stored_name(estimator_class: type) -> str | None:
    """Return the stored name of a built-in estimator class, or None for any other class."""
    name = estimator_class.__name__
    is_registered = name in _ESTIMATOR_PATHS and get_estimator_class(name) is estimator_class
    return name if is_registered else None
