"""Distributions over outcomes. They map scores to probabilities, independently of features."""
