"""The proximal Newton method, for an L1 penalty and bounds."""
