"""The result of `Summary.wald`."""

from dataclasses import dataclass

from .._backends import Array
from .results import Result


@dataclass(frozen=True, eq=False, repr=False)
class WaldTest(Result):
    """An F test of linear restrictions on the parameters of a `Summary`.

    Attributes:
        f, pvalue: `([k])`. NaN if the data do not identify the restrictions, or if the covariance
            is singular in them.
        df_num: the number of independent restrictions.
        df_denom: the summary's `df_inference`.

    >>> import normeq_xp as nq
    >>> nq.summary([0, 1, 2, 3, 4], [1, 3, 4, 8, 9]).wald("x0", 2)
    WaldTest(f=0.1579, pvalue=0.7177, df_num=1, df_denom=3)
    """

    f: Array
    pvalue: Array
    df_num: Array
    df_denom: Array
