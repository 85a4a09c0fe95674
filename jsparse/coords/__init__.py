"""Geometry: which sites exist, and which rows meet. Integers only, with no gradient."""
