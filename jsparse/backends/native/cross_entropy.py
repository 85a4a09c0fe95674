"""Cross-entropy kernels."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel
import jittor as jt

_JOB = """js::CrossEntropy<in0_type>{in0_p, in1_p, in0_shape0, int(in0_shape1), call.integer("ignored"),
    js::Wide<in0_type>(call.number("smoothing")), SAVED}"""
_FORWARD = Kernel("layers/cross_entropy.h", f"js::cross_entropy(call, {_JOB.replace('SAVED', 'out1_p')}, out0_p);")
_BACKWARD = Kernel(
    "layers/cross_entropy.h", f"js::cross_entropy_grad(call, {_JOB.replace('SAVED', 'in2_p')}, in3_p, out0_p);"
)


def cross_entropy(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float) -> list[jt.Var]:
    """The mean loss, and what `backward` needs."""
    wide = "float64" if logits.dtype == "float64" else "float32"
    data = {"ignored": ignored, "smoothing": smoothing}
    return _FORWARD([(1,), (logits.shape[0] + 1,)], [wide, wide], [logits, labels], data)


def backward(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float, saved: jt.Var, dloss: jt.Var) -> jt.Var:
    data = {"ignored": ignored, "smoothing": smoothing}
    return _BACKWARD([logits.shape], [str(logits.dtype)], [logits, labels, saved, dloss], data)[0]
