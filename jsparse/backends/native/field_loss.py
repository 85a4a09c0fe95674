"""Loss kernels for neural fields. See csrc/fields/field_loss.h."""

from __future__ import annotations

from jsparse.backends.field_records import LossKind
from jsparse.runtime.kernel import Kernel
import jittor as jt

_LOSS = 'js::FieldLoss<in0_type>{js::LossKind(call.integer("kind")), in0_p, in1_p, in0_shape0, int(in0_shape1)}'
_MEAN = Kernel("fields/field_loss.h", f"js::field_loss(call, {_LOSS}, out0_p);")
_GRAD = Kernel("fields/field_loss.h", f"js::field_loss_grad(call, {_LOSS}, in2_p, out0_p);")


def mean(kind: LossKind, predictions: jt.Var, targets: jt.Var) -> jt.Var:
    return _MEAN([(1,)], [str(targets.dtype)], [predictions, targets], {"kind": int(kind)})[0]


def grad(kind: LossKind, predictions: jt.Var, targets: jt.Var, dmean: jt.Var) -> jt.Var:
    inputs = [predictions, targets, dmean]
    return _GRAD([predictions.shape], [str(predictions.dtype)], inputs, {"kind": int(kind)})[0]
