"""The Var that `x.indices` hands out, which the user is free to edit."""

from __future__ import annotations

import numpy as np

from jsparse.coords.coord_set import CoordSet
import jittor as jt


def open_handle(coords: CoordSet) -> jt.Var:
    """A copy of the sites that remembers their set."""
    array = coords.index.array
    handle = jt.array(array) if isinstance(array, np.ndarray) else coords.indices
    handle._jsparse_origin = (coords, handle.id)
    return handle


def origin(handle: object) -> CoordSet | None:
    """The set whose sites `handle` holds, or None if it is no handle or has been edited."""
    coords, identity = getattr(handle, "_jsparse_origin", (None, None))
    if coords is None or not isinstance(handle, jt.Var) or handle.id != identity:
        return None
    # Assignment gives a Var a new id. Writing through `.data` doesn't, but it leaves the Var in host memory.
    if handle.shape[0] and handle.location() == "cpu":
        array = coords.index.array
        if not np.array_equal(handle.data, array if isinstance(array, np.ndarray) else array.data):
            return None
    return coords
