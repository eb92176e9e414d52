"""Factors that do not square the condition number, and that reveal rank."""
