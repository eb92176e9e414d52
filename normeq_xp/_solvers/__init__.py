"""The solvers, written once against the array API.

They take a `Table` and `alpha`, `(batch, 1, 1)`. Throughout, `m` counts rows, `p` columns and `k`
targets; `Z` is the design after weighting and centring, and `Λ` the diagonal of the penalty.
"""
