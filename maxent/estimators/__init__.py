"""The estimators: parameters, and the wiring of the other packages."""
