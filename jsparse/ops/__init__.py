"""Differentiable primitives on plain Vars and row tables. Each chooses a backend and attaches the gradient."""
