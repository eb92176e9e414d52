"""What `summary` says of a fit: standard errors, tests and diagnostics."""
