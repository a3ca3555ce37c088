"""Solvers, which minimize an objective and are independent of the models."""
