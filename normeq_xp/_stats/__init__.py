"""Measures of a fit: errors of predictions, standard errors and diagnostics."""
