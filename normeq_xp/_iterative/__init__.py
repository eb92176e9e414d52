"""Gradient descent and conjugate gradients, which form no Gram matrix."""
