"""Arithmetic that knows nothing of regression: small dense helpers and extra precision."""
