"""Estimates with standard errors, fit statistics, and their text and HTML formatting."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from maxent.arrays import FloatArray
from maxent.errors import format_items
from maxent.named import NamedVector, Names
from maxent.statistics import nesting
from maxent.text import escape_unprintable, format_table

_HEADINGS = {
    "estimate": "estimate",
    "standard_error": "std. error",
    "p_value": "p-value",
    "lower": "95% lower",
    "upper": "95% upper",
    "odds_ratio": "odds ratio",
}


class Estimates:
    """Estimates with standard errors, printed as a table. Undefined values are NaN.

    Attributes
    ----------
    estimate, standard_error, p_value, lower, upper : NamedVector
        Wald tests and 95% Wald intervals. A penalized fit has no p-values.
    """

    _columns: Sequence[str] = tuple(_HEADINGS)[:-1]

    def __init__(
        self,
        names: Names,
        estimate: FloatArray,
        variances: FloatArray,
        header_lines: list[str],
        is_penalized: bool,
    ) -> None:
        errors = np.sqrt(np.maximum(variances, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * ndtr(-np.abs(estimate / errors))
        self.estimate = NamedVector(names, estimate)
        self.standard_error = NamedVector(names, errors)
        self.p_value = NamedVector(names, p_values * np.nan if is_penalized else p_values)
        self.lower = NamedVector(names, estimate - ndtri(0.975) * errors)
        self.upper = NamedVector(names, estimate + ndtri(0.975) * errors)
        self.penalised = is_penalized
        penalty_note = [
            "The fit is penalized, so its estimates are shrunk, and there are no p-values.",
            "A fit with l2=0 and no L1 penalty gives tests.",
        ]
        self._header_lines, self._footer_lines = (
            penalty_note * is_penalized + header_lines,
            list[str](),
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas DataFrame with one row per name."""
        index = pd.Index(list(self.estimate), dtype=object, name="feature", tupleize_cols=False)
        return pd.DataFrame({name: np.array(getattr(self, name)) for name in self._columns}, index)

    def _format_cells(self) -> list[list[str]]:
        displayed_columns = [
            name for name in self._columns if name != "p_value" or not self.penalised
        ]
        columns = [
            [
                _format_number(number, 3 if name == "p_value" else 6)
                for number in np.asarray(getattr(self, name))
            ]
            for name in displayed_columns
        ]
        rows = zip(map(format_weight_name, self.estimate), *columns, strict=True)
        return [["", *map(_HEADINGS.__getitem__, displayed_columns)], *map(list, rows)]

    def __repr__(self) -> str:
        return "\n\n".join(
            filter(
                None,
                [
                    "\n".join(self._header_lines),
                    format_table(self._format_cells()),
                    "\n".join(self._footer_lines),
                ],
            )
        )

    def _repr_html_(self) -> str:
        headings, *rows = ([escape(cell) for cell in row] for row in self._format_cells())
        header, footer = (
            "<br>".join(map(escape, lines)) for lines in (self._header_lines, self._footer_lines)
        )
        body = "".join(
            f'<tr><th style="text-align:left">{name}</th><td>{"</td><td>".join(cells)}</td></tr>'
            for name, *cells in rows
        )
        # The classes keep MathJax from reading dollar signs in names as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{header}</p><table><thead><tr><th>'
            f"{'</th><th>'.join(headings)}</th></tr></thead><tbody>{body}</tbody></table>"
            f"<p>{footer}</p></div>"
        )


class FitStatistics(NamedTuple):
    """The statistics of a fit. `null_model_description` describes the null model.

    `fingerprint` is None unless a likelihood-ratio test is valid for the fit.
    """

    log_likelihood: float
    null_log_likelihood: float
    n_observations: float
    n_parameters: float
    null_model_description: str
    weight_type: str | None
    dropped_count: int
    is_maximum_likelihood: bool
    fingerprint: nesting.Fingerprint | None


class Summary(Estimates):
    """A model's weights as `Estimates`, and the statistics of its fit.

    In a penalized fit, the levels of a categorical column are contrasts against its base level.

    Attributes
    ----------
    odds_ratio : NamedVector
    covariance : array of shape (n_weights, n_weights)
    log_likelihood, null_log_likelihood : float
        The null model has only its intercepts, if it has any, and otherwise zero weights.
    pseudo_r2 : float
        McFadden's: ``1 - log_likelihood / null_log_likelihood``.
    aic, bic : float
        NaN with sampling weights, whose weighted log-likelihood has an arbitrary scale.
    n_observations : float
        The total frequency of the inputs, choices or sequences. Sampling weights do not count.
    weight_type : "frequency", "sampling" or None
        None if no observation is weighted.
    dropped_count : int
        The rows or choice sets that were dropped because of missing values.
    n_parameters : float
        The number of free, identified weights; under an L2 penalty, the effective number.
    """

    _columns = tuple(_HEADINGS)

    def __init__(
        self,
        weights: NamedVector,
        variances: FloatArray,
        covariance: FloatArray,
        statistics: FitStatistics,
        header_lines: list[str],
        footer_lines: list[str],
        is_penalized: bool,
    ) -> None:
        super().__init__(weights.names, np.asarray(weights), variances, header_lines, is_penalized)
        with np.errstate(over="ignore"):
            self.odds_ratio = NamedVector(weights.names, np.exp(np.asarray(weights)))
        self.covariance, self.is_maximum_likelihood = covariance, statistics.is_maximum_likelihood
        self._fingerprint = statistics.fingerprint
        (
            self.log_likelihood,
            self.null_log_likelihood,
            observation_count,
            parameter_count,
            null_description,
        ) = statistics[:5]
        self.weight_type, self.dropped_count = statistics.weight_type, statistics.dropped_count
        self.n_observations, self.n_parameters = observation_count, parameter_count
        self.pseudo_r2 = 1 - self.log_likelihood / (self.null_log_likelihood or np.nan)
        self.aic = 2 * parameter_count - 2 * self.log_likelihood
        self.bic = float(parameter_count * np.log(observation_count) - 2 * self.log_likelihood)
        criteria = f"; AIC {self.aic:.2f}; BIC {self.bic:.2f}"
        if self.weight_type == "sampling":
            self.aic, self.bic, criteria = np.nan, np.nan, ""
        self._footer_lines = [
            f"Log-likelihood {self.log_likelihood:.4f}; {null_description}, "
            f"{self.null_log_likelihood:.4f}.",
            f"McFadden's R2 {self.pseudo_r2:.4f}{criteria}.",
            *footer_lines,
        ]


@dataclass(frozen=True)
class LikelihoodRatio:
    """Twice the gain in log-likelihood, with its p-value under the smaller model."""

    statistic: float
    degrees_of_freedom: int
    p_value: float


def likelihood_ratio_test(
    smaller: Summary, larger: Summary, assume_nested: bool = False
) -> LikelihoodRatio:
    """Test two unpenalized fits of the same observations, one of which is nested in the other.

    Parameters
    ----------
    smaller, larger : Summary
        The results of each model's `summary`, in either order. Neither may use sandwich errors.
    assume_nested : bool, default False
        Skips the check that the smaller model's features and offset are in the larger model.

    Examples
    --------
    >>> from maxent import LogisticRegression
    >>> X = np.column_stack([np.arange(8), [1, 0, 1, 0, 0, 1, 1, 0]])
    >>> y = [0, 0, 1, 0, 1, 0, 1, 1]
    >>> fits = [LogisticRegression(l2=0).fit(x, y).summary(x, y) for x in (X[:, :1], X)]
    >>> round(likelihood_ratio_test(*fits).p_value, 2)
    0.9
    """
    for summary in smaller, larger:
        if not isinstance(summary, Summary):
            raise ValueError(
                f"smaller and larger must be Summary objects, but got {summary!r:.60}. "
                "Pass model.summary(X, y) for each fit."
            )
        if not summary.is_maximum_likelihood:
            raise ValueError(
                "A likelihood-ratio test needs fits with no penalty and no Firth's correction. "
                "Fit both with l2=0."
            )
        if summary._fingerprint is None:
            raise ValueError(
                "A likelihood-ratio test is invalid for a summary with sandwich errors "
                '(covariance="robust", clusters, class_weight or sampling weights): its statistic '
                "is not chi-squared. Use the Wald p_value of that summary."
            )
    smaller, larger = sorted([smaller, larger], key=lambda summary: summary.n_parameters)
    if not np.isclose(smaller.n_observations, larger.n_observations, rtol=1e-12):
        raise ValueError(
            f"One fit has {smaller.n_observations:,.10g} observations, and the other "
            f"{larger.n_observations:,.10g}. Fit both on the same rows. If a column has missing "
            "values, drop its incomplete rows from both."
        )
    _require_nested(smaller, larger, assume_nested)
    degrees_of_freedom = round(larger.n_parameters - smaller.n_parameters)
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if not degrees_of_freedom or statistic < -2e-6 * max(abs(larger.log_likelihood), 1):
        raise ValueError(
            f"The fits are not nested: {smaller.n_parameters:g} parameters reach a log-likelihood "
            f"of {smaller.log_likelihood:.4f}, and {larger.n_parameters:g} reach "
            f"{larger.log_likelihood:.4f}. One model must be a special case of the other."
        )
    statistic = max(statistic, 0.0)
    return LikelihoodRatio(
        statistic, degrees_of_freedom, float(chdtrc(degrees_of_freedom, statistic))
    )


def _require_nested(smaller: Summary, larger: Summary, assume_nested: bool) -> None:
    assert smaller._fingerprint and larger._fingerprint
    arguments = smaller._fingerprint, larger._fingerprint, larger.n_observations
    if not nesting.have_same_outcomes(*arguments):
        raise ValueError(
            "The fits have different outcomes, so their likelihoods are not comparable. Fit both "
            "on the same rows in the same order, with the same y, sample_weight and likelihood."
        )
    if assume_nested:
        return
    if missing := nesting.find_missing_features(*arguments):
        reason = (
            f"the smaller model's features {format_items(missing)} were not found in the larger one"
        )
    elif not nesting.have_nested_offsets(*arguments):
        reason = "their offsets, or their weights at a bound, differ"
    else:
        return
    raise ValueError(
        f"The fits are not nested: {reason}. Compare such models by aic or bic. If the smaller "
        "model is a special case of the larger one, pass assume_nested=True."
    )


def format_weight_name(name: Any) -> str:
    """Return a weight's name as one line of printable text."""
    return escape_unprintable(", ".join(map(str, name)) if isinstance(name, tuple) else str(name))


def _format_number(number: float, digits: int) -> str:
    return "" if np.isnan(number) else f"{number:.{digits}g}"
