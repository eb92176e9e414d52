"""The lasso, the elastic net and bounds, by a search over the coefficients that are free."""
