"""Normalization. Statistics are summed in float32 or better, about a value from the data."""

from __future__ import annotations

from jsparse import backends
from jsparse.backends import Backend
from jsparse.coords.coord_set import CoordSet
from jsparse.nn.functional import checks
from jsparse.nn.functional.checks import Rows
from jsparse.ops.norm import Norm
from jsparse.ops.records import Statistics
from jsparse.ops.shared_norm import shared_norm
from jsparse.runtime.arguments import count
from jsparse.runtime.graph import are_vectors
from jsparse.tensor import SparseTensor
import jittor as jt


def _check_affine(layer: str, channels: int, weight: jt.Var | None, bias: jt.Var | None, eps: float) -> None:
    checks.per_channel(layer, "weight", weight, channels)
    checks.per_channel(layer, "bias", bias, channels)
    if not eps >= 0:
        raise ValueError(f"{layer} needs eps >= 0, got {eps}")


def batch_norm_spec(
    channels: int,
    running_mean: jt.Var,
    running_var: jt.Var,
    weight: jt.Var | None,
    bias: jt.Var | None,
    training: bool,
    momentum: float,
    eps: float,
    sync: bool,
) -> Norm:
    if running_mean is None or running_var is None:
        raise TypeError("batch_norm needs Vars as running_mean and running_var, got None")
    if not (eps >= 0 and are_vectors(channels, (running_mean, running_var, weight, bias))):
        checks.per_channel("batch_norm", "running_mean", running_mean, channels)
        checks.per_channel("batch_norm", "running_var", running_var, channels)
        _check_affine("batch_norm", channels, weight, bias, eps)
    running = Statistics(running_mean, running_var, float(momentum), not training)
    return Norm(weight, bias, float(eps), running, None, 1, jt.in_mpi and training and sync)


def group_norm_spec(
    channels: int,
    coords: CoordSet,
    num_groups: int,
    weight: jt.Var | None,
    bias: jt.Var | None,
    eps: float,
    backend: Backend,
) -> Norm:
    if channels % count("num_groups", num_groups):
        raise ValueError(f"group_norm can't split {channels} channels into {num_groups} equal groups")
    _check_affine("group_norm", channels, weight, bias, eps)
    return Norm(weight, bias, float(eps), None, coords.index.items(backend), channels // int(num_groups))


def batch_norm(
    input: Rows,
    running_mean: jt.Var,
    running_var: jt.Var,
    weight: jt.Var | None = None,
    bias: jt.Var | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    algorithm: str = "auto",
    sync: bool = True,
) -> Rows:
    """Normalizes each channel of `[N, C]` over all rows, with `eps` added to its variance.

    `running_mean`, `running_var`, `weight` and `bias` are `[C]`. In `training` it uses the batch's statistics, and
    moves the running mean and the running (biased) variance toward them by the share `momentum`, in place. A batch with
    no rows leaves them as they are. Under MPI, with `sync`, the batch is the rows of all ranks; that runs on the
    kernels, whatever the `algorithm`.

    >>> mean, variance = jt.array([1.0, 0.0]), jt.array([4.0, 1.0])
    >>> print(batch_norm(jt.array([[7.0, 2.0]]), mean, variance).numpy().round(2))
    [[3. 2.]]
    """
    values = checks.features("batch_norm", input)
    spec = batch_norm_spec(values.shape[1], running_mean, running_var, weight, bias, training, momentum, eps, sync)
    backend = backends.select(algorithm)
    return checks.like(input, (shared_norm if spec.shared else backend.norm)(values, spec))


def group_norm(
    input: SparseTensor,
    num_groups: int,
    weight: jt.Var | None = None,
    bias: jt.Var | None = None,
    eps: float = 1e-5,
    algorithm: str = "auto",
) -> SparseTensor:
    """Normalizes each group of channels of each batch item, over all of the item's rows.

    `num_groups` divides the channels of `[N, C]`. `weight` and `bias` are `[C]`, and `eps` is added to the variance.

    >>> print(group_norm(SparseTensor([[1.0, 3.0, 90.0, 50.0]], [[0, 0, 0]]), 2).values.numpy().round(2))
    [[-1.  1.  1. -1.]]
    """
    values, backend = checks.features("group_norm", checks.sparse("group_norm", input)), backends.select(algorithm)
    spec = group_norm_spec(values.shape[1], input.coords, num_groups, weight, bias, eps, backend)
    return input.replace(backend.norm(values, spec))


def instance_norm(
    input: SparseTensor,
    weight: jt.Var | None = None,
    bias: jt.Var | None = None,
    eps: float = 1e-5,
    algorithm: str = "auto",
) -> SparseTensor:
    """`group_norm` with a group for each channel of `[N, C]`: it normalizes that over each item's rows.

    >>> x = SparseTensor([1.0, 3.0, 50.0, 90.0], [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]])
    >>> print(instance_norm(x).values.numpy().ravel().round(2))
    [-1.  1. -1.  1.]
    """
    channels = checks.features("instance_norm", checks.sparse("instance_norm", input)).shape[1]
    return group_norm(input, channels, weight, bias, eps, algorithm)


def layer_norm(
    input: Rows, weight: jt.Var | None = None, bias: jt.Var | None = None, eps: float = 1e-5, algorithm: str = "auto"
) -> Rows:
    """Normalizes each row of `[N, C]` over its channels, with `eps` added to its variance.

    `weight` and `bias` are `[C]`.

    >>> print(layer_norm(jt.array([[1.0, 3.0]])).numpy().round(2))
    [[-1.  1.]]
    """
    values = checks.features("layer_norm", input)
    _check_affine("layer_norm", values.shape[1], weight, bias, eps)
    return checks.like(input, backends.select(algorithm).row_norm(values, weight, bias, True, float(eps)))


def rms_norm(input: Rows, weight: jt.Var | None = None, eps: float = 1e-6, algorithm: str = "auto") -> Rows:
    """Divides each row of `[N, C]` by the root of its mean square plus `eps`, and multiplies it by `weight` `[C]`.

    >>> print(rms_norm(jt.array([[1.0, 7.0]])).numpy().round(2))
    [[0.2 1.4]]
    """
    values = checks.features("rms_norm", input)
    _check_affine("rms_norm", values.shape[1], weight, None, eps)
    return checks.like(input, backends.select(algorithm).row_norm(values, weight, None, False, float(eps)))
