"""The default method against NIST's certified coefficients."""

import numpy as np
import pytest

import normeq_xp as nq

from . import nist
from .libraries import to_numpy


def digits(library, problem, X, **options):
    fit = library.run(nq.ols, X, problem.y, intercept=problem.intercept, **options)
    assert fit.ok
    return problem.digits(to_numpy(fit.coef), float(fit.intercept))


def test_certified_digits(library, reference_data):
    found = {name: digits(library, p, p.design) for name, p in nist.load(reference_data).items()}
    assert len(found) == 11
    assert np.mean(list(found.values())) >= 13.3, found
    assert found.pop("Filip") >= 7.5  # rounding its powers has taken the rest
    assert min(found.values()) >= 12, found


@pytest.mark.optimised
def test_degree_recovers_what_rounded_powers_lose(library, reference_data):
    filip = nist.load(reference_data)["Filip"]
    assert digits(library, filip, filip.x, degree=10) >= 13
