"""The parameters and attributes that `LogisticRegression` shares with scikit-learn's."""

import copy
from math import isclose
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray
from maxent.encoding.validation import require_parameter
from maxent.features.schema import group_features_by_column

# All of these minimize the same objective, so the choice among them affects only speed.
_SOLVER_ALIASES = frozenset(
    {"liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"}
)


class ScikitLearnInterface:
    """A mixin for `alpha`, `C`, `l1_ratio`, solver aliases and feature selectors' attributes."""

    alpha: float
    C: float
    l1: Any
    l2: Any
    solver: Any
    _has_sparse_coef = False

    @property
    def l1_ratio(self) -> float | None:
        """The parameter value or, if that is None in a fitted model, the penalty's L1 fraction.

        SelectFromModel passes this attribute of a fitted model to ``np.isclose``, which fails on
        None. `get_params` returns the parameter unchanged.
        """
        ratio: float | None = vars(self)["l1_ratio"]
        if ratio is not None or "_space" not in vars(self):
            return ratio
        if not (isinstance(self.l1, Real) and isinstance(self.l2, Real)):
            return float(_equals_number(self.l2, 0))
        return float(self.l1) / (float(self.l1) + float(self.l2)) if self.l1 else 0.0

    @l1_ratio.setter
    def l1_ratio(self, ratio: float | None) -> None:
        vars(self)["l1_ratio"] = ratio

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters, by name."""
        parameters: dict[str, Any] = super().get_params(deep)  # type: ignore[misc]
        if "l1_ratio" in parameters:  # A subclass may not take it.
            parameters["l1_ratio"] = vars(self)["l1_ratio"]
        return parameters

    def _resolve_solver(self) -> Any:
        is_alias = isinstance(self.solver, str) and self.solver in _SOLVER_ALIASES
        return "auto" if is_alias else self.solver

    def _resolve_alpha(self) -> float:
        """Return the factor that multiplies both penalties."""
        alpha = self.alpha
        C = 1.0 if str(self.C) == "deprecated" else self.C  # That is scikit-learn's default.
        is_valid = isinstance(C, Real) and float(C) > 0
        require_parameter("C", C, is_valid, "a positive number, or np.inf for no penalty")
        is_valid = isinstance(alpha, Real) and 0 <= float(alpha) < np.inf
        require_parameter("alpha", alpha, is_valid, "a finite number, or 0 for no penalty")
        if alpha != 1 and C != 1:
            raise ValueError(
                f"alpha={alpha!r} and C={C!r} both set the strength of the penalty. Set only one "
                "of them: alpha equals 1 / C."
            )
        return float(alpha / C)

    def _resolve_l1_ratio(self) -> Self:
        """Return this model, or an equivalent copy with `l1_ratio` converted to `l1` and `l2`."""
        if (ratio := vars(self)["l1_ratio"]) is None:
            return self
        is_valid = isinstance(ratio, Real) and 0 <= float(ratio) <= 1
        require_parameter("l1_ratio", ratio, is_valid, "a number from 0 to 1, or None")
        for name, default, implied in (("l1", 0, ratio), ("l2", 1, 1 - ratio)):
            value = getattr(self, name)
            if not (_equals_number(value, default) or _equals_number(value, implied)):
                raise ValueError(
                    f"l1_ratio={ratio!r} means {name}={implied:g}, which conflicts with "
                    f"{name}={value!r:.60}. Set either l1_ratio and alpha, or l1 and l2."
                )
        resolved = copy.copy(self)
        resolved.l1, resolved.l2, resolved.l1_ratio = ratio, 1 - ratio, None
        return resolved

    @property
    def solver_(self: Any) -> str:
        return str(self.report_.solver)

    @property
    def feature_importances_(self: Any) -> FloatArray:
        space, coefficients = self._fitted_space, self.coef_
        squares = (coefficients.toarray() if sparse.issparse(coefficients) else coefficients) ** 2
        norms: FloatArray = np.sqrt(squares.sum(axis=0))
        if not (schema := space.schema) or schema.features is None:
            return norms
        norms_by_name = dict(zip(space.attributes.names, norms, strict=True))
        features_by_column = group_features_by_column(
            schema.features & norms_by_name.keys(), schema.columns
        )
        word_features = norms_by_name.keys() - schema.features
        for column in schema.text:
            features_by_column[column] = [
                name for name in word_features if name.startswith(f"{column}:")
            ]
        column_norms = (
            [norms_by_name[name] for name in features_by_column.get(column, ())]
            for column in schema.columns
        )
        return np.array(list(map(np.linalg.norm, column_norms)))

    def sparsify(self: Any) -> Any:
        """Make `coef_` a CSR array and return the model. Prediction always skips zero weights."""
        self._require_fitted()
        self._has_sparse_coef = True
        return self

    def densify(self: Any) -> Any:
        """Make `coef_` a NumPy array again, and return the model."""
        self._require_fitted()
        self._has_sparse_coef = False
        return self


def _equals_number(value: object, number: float) -> bool:
    return isinstance(value, Real) and isclose(value, number)
