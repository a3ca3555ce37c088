"""Compare each combination of model, public method, input type and data size with a peer."""
