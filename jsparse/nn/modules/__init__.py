"""Layers: parameters and state. Each calls one function of `jsparse.nn.functional`."""
