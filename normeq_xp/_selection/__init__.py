"""Paths over alpha, and cross-validation.

`A` counts alphas and `F` folds. A grid is `(batch, A, 1)`, its scores are `(batch, A, k)`, and a
path is `(batch, A, p, k)`.
"""
