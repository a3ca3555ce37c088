"""Serialization of estimators to model files and to versioned pickles."""
