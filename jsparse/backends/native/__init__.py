"""Typed calls into csrc, one file per operation. Results carry no gradient."""
