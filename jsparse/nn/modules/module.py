"""The base class of the layers, which lets backward hooks see through sparse tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, Optional

from jsparse.ops.autograd import attach_all, needs_grad, pin, tracks_gradients
from jsparse.point_tensor import PointTensor
from jsparse.runtime.jittor_internals import HOOK_ATTRIBUTES
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn

Hook = Callable[[tuple[Optional[jt.Var], ...]], Any]


def is_plain(layer: Any, *kinds: type) -> bool:
    """Whether calling `layer` would do just what one of `kinds` does."""
    return type(layer) in kinds and layer.__dict__.keys().isdisjoint(HOOK_ATTRIBUTES)


def _floats(item: Any) -> jt.Var | None:
    values = item.values if isinstance(item, (SparseTensor, PointTensor)) else item
    return values if isinstance(values, jt.Var) and values.dtype.is_float() else None


def _watched(items: Sequence[Any], hook: Hook, parameters: list[jt.Var]) -> list[Any]:
    """`items` again, with their gradients passing through `hook`.

    Jittor runs only what lies between the loss and the Vars that it was asked about. So that the hook runs when those
    are the `parameters`, they count as inputs here, and get zeros.
    """
    values = {place: var for place, var in enumerate(map(_floats, items)) if var is not None}
    layouts = [(var.shape, var.dtype) for var in (*values.values(), *parameters)]
    places, count = list(values), len(items)

    def backward(*grads: jt.Var | None) -> list[jt.Var]:
        given = tuple(map(dict(zip(places, grads)).get, range(count)))
        returned = hook(given)
        final = given if returned is None else (returned,) if isinstance(returned, jt.Var) else tuple(returned)
        if len(final) != count:
            raise ValueError(f"a backward hook must return None or {count} gradients, got {len(final)}")
        results = []
        for grad, (shape, dtype) in zip([final[place] for place in places] + [None] * len(layouts), layouts):
            if grad is not None and grad.shape != shape:
                raise ValueError(f"a backward hook returned a gradient of shape {grad.shape} for one of {shape}")
            results.append(jt.zeros(shape, dtype) if grad is None else grad.cast(dtype))
        return results

    watched, pinned = list(items), [pin(var) for var in values.values()]
    for place, var in zip(places, attach_all(list(values.values()), [*pinned, *parameters], backward, pinned)):
        watched[place] = var if isinstance(items[place], jt.Var) else items[place].replace(var)
    return watched


class _HookedExecute:
    """Stands in for the `execute` of one module, so that those without hooks pay nothing."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.hooks: dict[str, Hook] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = self.hooks if tracks_gradients() else {}
        if "input" in hooks:
            args = tuple(_watched(args, hooks["input"], list(filter(needs_grad, self.module.parameters()))))
        result = type(self.module).execute(self.module, *args, **kwargs)
        if "output" not in hooks:
            return result
        if type(result) in (list, tuple):
            return type(result)(_watched(result, hooks["output"], []))
        return _watched([result], hooks["output"], [])[0]


class Module(nn.Module):
    """A Jittor `Module` whose backward hooks work with sparse and point tensors. Every layer here is one.

    `register_backward_hook(hook)` calls `hook(module, grad_input, grad_output)`. Those are tuples with an entry for
    each positional argument and each result: the gradient of its values, `[N, C]`, or None if it has no floats. The
    hook may return a new `grad_input`.

    >>> class Double(Module):
    ...     def execute(self, x):
    ...         return x + x
    >>> layer, x = Double(), SparseTensor([1.0], [[0, 0, 0]])
    >>> layer.register_backward_hook(lambda module, inputs, outputs: print(inputs[0].item(), outputs[0].item()))
    >>> grad = jt.grad(layer(x).values.sum(), x.values)
    2.0 1.0
    """

    def _set_backward_hook(self, side: str, hook: Hook | None) -> None:
        hooked = self.__dict__.get("execute") or _HookedExecute(self)
        if not isinstance(hooked, _HookedExecute):
            raise TypeError("can't hook a module whose execute was replaced: override it in a subclass")
        hooked.hooks = {name: func for name, func in {**hooked.hooks, side: hook}.items() if func is not None}
        self.__dict__["execute"] = hooked
        if not hooked.hooks:
            del self.__dict__["execute"]

    def register_input_backward_hook(self, func: Hook) -> None:
        self._set_backward_hook("input", func)

    def register_output_backward_hook(self, func: Hook) -> None:
        self._set_backward_hook("output", func)

    def remove_input_backward_hook(self) -> None:
        self._set_backward_hook("input", None)

    def remove_output_backward_hook(self) -> None:
        self._set_backward_hook("output", None)
