"""Pairwise models on arbitrary graphs."""
