"""The normal equations by LU with pivoting: the textbook `solve`, on centred, scaled columns.

Costs `m p² + p³`, and fails where Cholesky does. LU says nothing of its own accuracy, so the
diagnostics come from a Cholesky factor of the same matrix.
"""

from .._backends import backend_of
from . import cholesky
from .factor import Factor
from .solution import code_of


def factorise(equations: cholesky.NormalEquations) -> Factor:
    coef = backend_of(equations.matrix).solve(equations.matrix, equations.target)
    factor = cholesky.factorise(equations)
    return factor._replace(coef=coef, factorisation=code_of("lu", factor.cond))
