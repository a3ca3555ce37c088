"""Maximum-entropy (log-linear) models: from feature functions to probabilities."""

# Each name is imported at its first use, so that the command's --help need not wait for SciPy.
lazy from maxent import information, metrics
lazy from maxent import io as io
lazy from maxent import plot as plot
lazy from maxent import testing as testing
lazy from maxent.encoding.graphs import Graph
lazy from maxent.errors import InfeasibleError, ModelFileError, SeparationError
lazy from maxent.estimators.base import LogLinearModel
lazy from maxent.estimators.conditional_logit import ConditionalLogit
lazy from maxent.estimators.crf import CRF
lazy from maxent.estimators.cross_validated import CrossValidated
lazy from maxent.estimators.distribution import Distribution
lazy from maxent.estimators.generative import HMM, NaiveBayes
lazy from maxent.estimators.graph_crf import GraphCRF
lazy from maxent.estimators.log_linear import LogLinear
lazy from maxent.estimators.logistic_regression import LogisticRegression
lazy from maxent.estimators.maxent import MaxEnt
lazy from maxent.estimators.training import Report, State
lazy from maxent.features.functions import Words, per_label, per_transition
lazy from maxent.features.templates import Template
lazy from maxent.features.word_features import WordFeatures
lazy from maxent.named import NamedVector
lazy from maxent.serialization.model_file import load
lazy from maxent.serialization.pickling import _unpickle as _unpickle  # Pickles store this path.
lazy from maxent.solvers.sgd import SGD
lazy from maxent.statistics.summary import Estimates, Summary, likelihood_ratio_test
lazy from maxent.structures.base import Structure

__version__ = "0.1.0"

__all__ = [
    "CRF",
    "HMM",
    "SGD",
    "ConditionalLogit",
    "CrossValidated",
    "Distribution",
    "Estimates",
    "Graph",
    "GraphCRF",
    "InfeasibleError",
    "LogLinear",
    "LogLinearModel",
    "LogisticRegression",
    "MaxEnt",
    "ModelFileError",
    "NaiveBayes",
    "NamedVector",
    "Report",
    "SeparationError",
    "State",
    "Structure",
    "Summary",
    "Template",
    "WordFeatures",
    "Words",
    "information",
    "likelihood_ratio_test",
    "load",
    "metrics",
    "per_label",
    "per_transition",
]
