"""Fast paths of prediction."""
