import numpy as np

uses_sparsehash: bool

def corners(positions: np.ndarray, size: tuple[float, ...], /) -> list[list[int]]: ...
def quantize(
    positions: np.ndarray, size: tuple[float, ...], low: tuple[int, ...], bits: tuple[int, ...], /
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
