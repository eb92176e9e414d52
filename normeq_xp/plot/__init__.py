"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes.

Values are copied to the host. Where y had several columns, `target` says which one to show.
"""

from .._backends.devices import enter_devices as _enter_devices
from .._errors import require

require("matplotlib", "matplotlib", __name__)

from ._curves import coefficient_path, learning_curve, validation_curve
from ._rows import leverage, predicted, qq, residuals
from ._terms import coefficients, correlation

__all__ = [
    "coefficient_path",
    "coefficients",
    "correlation",
    "learning_curve",
    "leverage",
    "predicted",
    "qq",
    "residuals",
    "validation_curve",
]

_enter_devices(globals())
