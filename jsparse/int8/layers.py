"""Names the convolutions and linear layers of a recording after their weights."""

from __future__ import annotations

from collections import Counter

from jsparse.program.passes import drop_unused
from jsparse.program.recording import Recording
from jsparse.program.steps import Value, needed


class LayerNames:
    """Called with each layer's weight in turn. The second use of "head.weight" is "head#2"."""

    def __init__(self, recording: Recording) -> None:
        self._recorder = recording.recorder
        self._parameters = {recording.sources[var]: name for name, _, var in recording.parameters}
        self._uses: Counter[str] = Counter()

    def __call__(self, weight: Value) -> str | None:
        """None unless the weight is a parameter, or is made from parameters and constants alone."""
        sources = [weight] if weight in self._parameters else needed(drop_unused(self._recorder.steps, [weight]))
        varying = [value for value in sources if value not in self._recorder.constants]
        if not varying or any(value not in self._parameters for value in varying):
            return None
        name = self._parameters[varying[0]].removesuffix(".weight")
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


def is_within(layer: str, name: str) -> bool:
    """Whether `name` is the layer's, or that of a module around it."""
    return layer == name or layer.startswith((f"{name}.", f"{name}#"))
