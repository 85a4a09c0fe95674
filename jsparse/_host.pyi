import numpy as np

uses_sparsehash: bool

def quantize(
    positions: np.ndarray, size: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | int: ...
