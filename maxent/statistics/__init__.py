"""Covariances, summaries, effects, separation and feasibility."""
