"""The direct solvers, written once against the array API.

They take a `Design` and `alpha`, `(batch, 1, 1)`. Throughout, `m` counts rows, `p` columns and `k`
targets; `Z` is the design after weighting and centring, and `Λ` the diagonal of the penalty.

A fit goes from `per_target` through `methods` to the `ladder`. Read `lean` first: it is the whole
of an easy fit. docs/error-analysis.md derives the bounds.
"""
