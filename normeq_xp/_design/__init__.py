"""The rows, the kernels that touch them, and the units and penalty in which they are solved."""
