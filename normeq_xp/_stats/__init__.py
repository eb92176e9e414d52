"""Measures of a fit."""
