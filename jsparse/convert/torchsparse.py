"""TorchSparse. Its taps are in our order, and it takes a dilation but never applies it."""

from __future__ import annotations

from jsparse.convert.library import Library, Shape, Stored, needs_no_dilation, needs_padding, padding_of, tap_lists
from jsparse.nn.modules.conv import Conv
from jittor import nn


def _generates(layer: nn.Module) -> bool:
    return isinstance(layer, Conv) and layer.transposed and layer.generative


class TorchSparse1(Library):
    def weight(self, conv: Conv) -> Stored:
        return Stored(("kernel",), tap_lists(conv))

    def padding(self, conv: Conv) -> Shape:
        return tuple((k - 1) // 2 for k in conv.kernel_size)

    def needs(self, layer: nn.Module) -> list[str]:
        if not isinstance(layer, Conv):
            return []
        shape = layer.geometry()
        return needs_no_dilation(shape, "TorchSparse ignores dilation") + needs_padding(shape, self.padding(layer))


class TorchSparse2Hashmap(TorchSparse1):
    """Version 2.1 with `kmap_mode="hashmap"`, which centres kernels as 1.4 does, whatever their padding.

    A generative layer, which runs only in this mode, gathers `out[q] = sum_j in[q + offset_j] @ kernel[j]` from the
    upsampled input. Ours scatters, so its window is the mirror image and its taps are reversed.
    """

    def weight(self, conv: Conv) -> Stored:
        stored = super().weight(conv)
        return (
            stored._replace(convert=lambda taps: taps[::-1]) if _generates(conv) and conv.kernel_volume > 1 else stored
        )

    def padding(self, conv: Conv) -> Shape:
        return tuple(k // 2 for k in conv.kernel_size) if _generates(conv) else super().padding(conv)

    def needs(self, layer: nn.Module) -> list[str]:
        needs = super().needs(layer)
        if needs and _generates(layer) and layer.kernel_volume % 2 == 0:
            needs.append("and call it with onto= the sites that TorchSparse generates")
        return needs

    def doubts(self, layer: nn.Module) -> list[str]:
        if not _generates(layer) or layer.kernel_volume % 2:
            return []
        return ["along an even axis TorchSparse generates sites one cell higher, so call this layer with onto= those"]


class TorchSparse2(TorchSparse2Hashmap):
    """Version 2.1 in its default mode, where a strided layer pads as a dense one does."""

    def padding(self, conv: Conv) -> Shape:
        shape = conv.geometry()
        if _generates(conv):
            return super().padding(conv)
        if not shape.strided and shape.volume % 2 == 0:
            return (0,) * conv.ndim
        axes = zip(conv.kernel_size, conv.stride, padding_of(shape))
        return tuple(k // 2 if k % 2 and s == 1 else given for k, s, given in axes)

    def needs(self, layer: nn.Module) -> list[str]:
        needs = super().needs(layer)
        if isinstance(layer, Conv) and not (layer.transposed or layer.generative or layer.sites):
            shape = layer.geometry()
            # It makes every site whose window holds an input. Our default is the same only if windows are cells.
            windows_are_cells = layer.kernel_size == layer.stride and not any(self.padding(layer))
            if shape.strided and shape.default_sites == "floor" and not windows_are_cells:
                needs.append("sites='reach'")
        return needs
