"""Run against an install without extras: the data and types ship, and missing extras are named."""

from importlib import import_module
from importlib.resources import files

import normeq_xp as nq

assert "site-packages" in nq.__file__
assert files(nq).joinpath("py.typed").is_file()

boston = nq.load_boston()
assert round(float(nq.ols(boston.X, boston.y).intercept), 6) == 36.459488
print(nq.summary(boston.X, boston.y))

for extra, package in {"plot": "matplotlib", "sklearn": "scikit-learn"}.items():
    message = ""
    try:
        import_module(f"normeq_xp.{extra}")
    except ImportError as error:
        message = str(error)
    assert f"pip install {package}" in message, message
