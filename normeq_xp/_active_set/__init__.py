"""The lasso and elastic net, by a search over the columns that are not zero."""
