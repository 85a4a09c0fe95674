"""Builds, finds and loads the library of operations. Nothing here imports Jittor."""
