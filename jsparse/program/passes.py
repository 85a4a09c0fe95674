"""Rewrites of a Program's steps. Each takes the steps and the values that must remain, and gives new steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jsparse.nn.functional.dense import tap_permutation
from jsparse.ops.field_records import Activation
from jsparse.ops.records import Combination
from jsparse.program.layout import channels_stay_last
from jsparse.program.steps import Shape, Step, Value

# A convolution's epilogue applies these in this order.
_EPILOGUE = ("mean", "residual", "slope", "gelu")
_FEATURES = ("x", "z", "signs", "other", "residual")  # of the steps that can become one


def drop_unused(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    wanted, left = {output.final for output in outputs}, []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.results):
            wanted.update(step.reads())
            left.append(step)
    return left[::-1]


def _as_epilogue(step: Step, y: Value, uses: Counter[Value]) -> dict[str, list] | None:
    """The arguments with which the convolution that made `y` would do `step` too."""
    args = step.args
    if step.op == "gate" and args["x"][0].final is y is args["signs"][0].final and 0 <= step.number("slope", 1) < 1:
        return {"slope": args["slope"]}
    if step.op == "activate" and step.number("kind", 0) == Activation.GELU and not args.get("dy"):
        return {"gelu": [1]}
    if step.op == "combine" and step.number("kind", 0) == Combination.ADD:
        others = [value for value in args["x"] + args["other"] if value.final is not y]
        return {"residual": others} if others else None
    if step.op != "norm" or not step.number("fixed", 0) or any(uses[other] for other in step.results[1:]):
        return None
    if args["x"][0].final is not y or any(value.final is y for value in args.get("residual", ())):
        return None
    taken = ("mean", "variance", "gamma", "beta", "eps", "residual", "slope")
    return {name: args[name] for name in taken if name in args}


def _stages(args: dict[str, list]) -> list[int]:
    absent = {"slope": [1], "gelu": [0]}
    return [stage for stage, name in enumerate(_EPILOGUE) if name in args and args[name] != absent.get(name)]


def _in_bfloat16(narrowing: Step, makers: Mapping[Value, Step], uses: Counter[Value]) -> Step:
    """The CPU does a step on bfloat16 between casts. Given the last cast, this is that step without them."""

    def before_cast(value: Value) -> Value | None:
        """What was cast to `value`, if that has no second reader."""
        cast = makers.get(value.final)
        return cast.args["x"][0].final if cast and cast.op == "cast" and uses[value.final] == 1 else None

    wide = makers.get(narrowing.args["x"][0].final) if narrowing.op == "cast" else None
    if not wide or narrowing.results[0].dtype != "bfloat16" or uses[wide.results[0]] > 1:
        return narrowing
    sources = {name: list(map(before_cast, wide.args[name])) for name in _FEATURES if name in wide.args}
    if not all(value and value.dtype == "bfloat16" for values in sources.values() for value in values):
        return narrowing
    return replace(wide, args={**wide.args, **sources}, results=narrowing.results + wide.results[1:])


def fuse_epilogues(steps: Sequence[Step], outputs: Sequence[Value], gelu: bool = True) -> list[Step]:
    """Has a convolution apply the fixed norm, the sum and the activation that alone read its result.

    In a backward pass this adds a branch's gradient within the kernel that makes the other.
    """
    uses = Counter([*(value for step in steps for value in set(step.reads())), *(value.final for value in outputs)])
    placed: dict[Step, None] = {}
    convolutions: dict[Value, Step] = {}
    makers = {step.results[0]: step for step in steps}
    for step in steps:
        plain = _in_bfloat16(step, makers, uses)
        for y in plain.reads():
            conv = convolutions.get(y) if uses[y] == 1 else None
            more = conv and _as_epilogue(plain, y, uses)
            if (
                conv
                and more
                and (gelu or "gelu" not in more)
                and max(_stages(conv.args), default=-1) < min(_stages(more))
            ):
                del placed[conv]
                step = replace(
                    conv, args={**conv.args, **more}, results=step.results[:1], layers=conv.layers + plain.layers
                )
                break
        placed[step] = None
        if step.op == "conv":
            convolutions[step.results[0]] = step
    return drop_unused(list(placed), outputs)


def _as_stored(weight: Value, makers: Mapping[Value, Step]) -> tuple[Value, bool] | None:
    """If `tap_weights` made it, of one group: the dense layer's own weight, and whether that has its outputs first."""
    chain = []
    for op in ("reshape", "permute", "reshape"):
        if not (step := makers.get(weight)) or step.op != op:
            return None
        chain.append(step)
        weight = step.args["x"][0].final
    if len(weight.shape) not in (4, 5) or not all(type(size) is int for size in weight.shape):
        return None
    shaping, permuting, viewing = chain
    found = Shape(viewing.results[0].shape), tuple(permuting.args["axes"]), Shape(shaping.results[0].shape)
    for transposed in (False, True):
        if found == tap_permutation(weight.shape, 1, transposed):
            return weight, not transposed
    return None


def weights_as_stored(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """Has convolutions read dense layers' weights where they lie, if nothing else needs them reordered."""
    makers = {step.results[0]: step for step in steps}
    others = {*(value for step in steps if step.op != "conv" for value in step.reads()), *(o.final for o in outputs)}

    def rewritten(step: Step) -> Step:
        weight = step.args["weight"][0].final if step.op == "conv" else None
        if not weight or weight in others or not (found := _as_stored(weight, makers)):
            return step
        stored, outputs_first = found
        transposed = int(outputs_first != bool(step.number("transposed", 0)))
        return replace(step, args={**step.args, "weight": [stored], "transposed": [transposed]})

    return drop_unused(list(map(rewritten, steps)), outputs)


def sites_first(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """Each new set of sites costs a wait. Made before any features are queued, they leave a GPU no gaps later."""
    sets = [result for step in steps if step.op in ("sites", "voxels", "derive", "union") for result in step.results]
    return list(dict.fromkeys([*drop_unused(steps, sets), *steps]))


def optimized(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    for rewrite in (channels_stay_last, drop_unused, fuse_epilogues, weights_as_stored, sites_first):
        steps = rewrite(steps, outputs)
    return list(steps)
