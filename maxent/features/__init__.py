"""Feature extraction: converts inputs to feature names, vocabularies and matrices."""
