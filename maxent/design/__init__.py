"""Linear maps from weights to scores: dense, sparse and factor designs."""
