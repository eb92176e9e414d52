"""What the estimators that cross-validate share: their extra arguments, and their splits."""

from functools import partial
from numbers import Integral
from typing import Any, Self

from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from .._backends import host
from ._base import LinearModel, is_on_device


class Searching(LinearModel):
    """A subclass's `_solve` also takes the extra arguments of `fit`."""

    _least_rows = 2

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go by metadata routing. `groups` reaches the splitter without it too."""
        if set(params) - {"groups"} and not is_routing():
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.fit is only supported "
                f"if enable_metadata_routing=True, but it got {set(params)}."
            )
        if params and is_routing():  # refuses those that nothing asks for, such as a misspelt one
            process_routing(self, "fit", **params)
        return self._fit(partial(self._solve, **params), X, y, sample_weight)

    def _routed(self, child: str, method: str, weights: Any, params: dict[str, Any]) -> Any:
        """What routing sends to a method of the splitter or the scorer."""
        return process_routing(self, "fit", sample_weight=weights, **params)[child][method]

    def _splits(self, X: Any, y: Any, weights: Any, params: dict[str, Any]) -> Any:
        """`cv` as the functions take it. Unlike them, a splitter here may read X and its groups."""
        params = self._routed("splitter", "split", weights, params) if is_routing() else params
        if self.cv is None or isinstance(self.cv, Integral):
            return check_cv(self.cv).get_n_splits()
        if (is_on_device(X) and not params) or _is_labels(self.cv):
            return self.cv
        return list(check_cv(self.cv).split(X, y, **params))


def _is_labels(cv: Any) -> bool:
    """Whether `cv` has a label for each row, which only this package's functions take."""
    if isinstance(cv, list | tuple):
        return all(map(host.xp.isscalar, cv))
    return len(getattr(cv, "shape", ())) == 1


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])
