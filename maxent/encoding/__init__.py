"""Encoding of call arguments as datasets, and the layout of the weight vector."""
