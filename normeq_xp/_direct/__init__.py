"""The solvers, written once against the array API.

They take a `Design` and `alpha`, `(batch, 1, 1)`. Throughout, `m` counts rows, `p` columns and `k`
targets; `Z` is the design after weighting and centring, and `Λ` the diagonal of the penalty.

A direct fit runs `per_target`, `methods`, `auto`. That takes a `scaling` from the rows, a `factor`
from `cholesky` or else `rotation` and `svd`, and has `refine` correct its answer. Wide problems go
by `dual` and `dual_refine`. `rank` holds the rule by which any of them may drop a direction.
"""
