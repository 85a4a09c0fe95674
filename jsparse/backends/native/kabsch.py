"""Rigid alignment. `pairs` is x and y `[B, N, D]`, and weights `[B, N]` or absent. See csrc/linalg/kabsch.h."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_PAIRS = "js::PointPairs<in0_type>{in0_p, in1_p, js::optional<in0_type>(in2), in0_shape0, in0_shape1}"
_KABSCH = Kernel("linalg/kabsch.h", f"js::kabsch<$>(call, {_PAIRS}, out0_p, out1_p, out2_p);")
_GRAD = Kernel(
    "linalg/kabsch.h",
    f"""js::kabsch_grad<$>(call, {_PAIRS}, in3_p, js::optional<in0_type>(in4), js::optional<in0_type>(in5),
                           out0_p, out1_p, js::optional<in0_type>(out2));""",
)


def kabsch(pairs: list[jt.Var]) -> list[jt.Var]:
    """Rotations, translations, and the record that `backward` takes."""
    (count, _, dims), dtype = pairs[0].shape, str(pairs[0].dtype)
    shapes = [(count, dims, dims), (count, dims), (count, 1 + 3 * dims + 2 * dims**2)]
    return _KABSCH(shapes, [dtype, dtype, "float64"], pairs, variant=dims)


def backward(pairs: list[jt.Var], record: jt.Var, drotation: jt.Var | None, dshift: jt.Var | None) -> list[jt.Var]:
    dtype = str(pairs[0].dtype)
    grads = [absent(dtype, 3) if drotation is None else drotation, absent(dtype, 2) if dshift is None else dshift]
    shapes = [var.shape for var in pairs]
    return _GRAD(shapes, [dtype] * 3, [*pairs, record, *grads], variant=pairs[0].shape[2])
