"""The C++ that fuses a field into one kernel, or into a function for a user's kernel. See csrc/fields/field.h."""

from __future__ import annotations

from jsparse.ops.field_records import Activations, Basis, GridLayout


def basis(basis: Basis) -> str:
    kind, *numbers = basis
    return f"jsparse::Basis{{jsparse::BasisKind({int(kind)}), {', '.join(map(repr, numbers))}}}"


def grid(dims: int, addresses: str, layout: GridLayout, features: int) -> str:
    sizes = f"{len(layout.levels)}, {features}, jsparse::Interpolation({int(layout.interpolation)})"
    return f"jsparse::GridEncoding<{dims}, float>{{{addresses}, {sizes}}}"


def joined(first: str, second: str, shift: int) -> str:
    """Two encodings side by side. The second reads the inputs from `shift` on."""
    return f"jsparse::joined({first}, {second}, {shift})"


def addresses_in_arrays(place: int) -> str:
    """Of a grid whose levels and table the operation "field" has from this place in its `arrays`."""
    return f"arrays[{place}].data<jsparse::GridLevel>(), arrays[{place + 1}].data<float>()"


def addresses_in_parameters(number: int, layout: GridLayout, offset: int) -> tuple[str, str]:
    """The statement that declares a grid's levels, and its addresses, if its table is at `offset` in `parameters`."""
    levels = ", ".join(f"{{{scale!r}f, {a}u, {b}u, {c}u}}" for scale, a, b, c in layout.levels.tolist())
    return f"static const jsparse::GridLevel levels{number}[] = {{{levels}}};", f"levels{number}, parameters + {offset}"


def device_function(
    name: str, declarations: list[str], encoding: str, sizes: tuple[int, ...], activations: Activations
) -> str:
    """`sizes` are the network's inputs, width, hidden layers and outputs."""
    kinds = ", ".join(f"jsparse::Activation({int(kind)})" for kind in activations)
    call = f"jsparse::evaluate_field<{', '.join(map(str, sizes))}>(encoding, parameters, {kinds}, input, output);"
    body = "".join(f"  {line}\n" for line in (*declarations, f"const auto encoding = {encoding};", call))
    signature = f"JS_DEVICE void {name}(const float* input, float* output, const float* parameters)"
    return f'#include "fields/field.h"\n\n{signature} {{\n{body}}}\n'
