"""Encoding kernels. See csrc/fields/basis.h and grid_encoding.h."""

from __future__ import annotations

from jsparse.backends.field_records import Basis, GridLayout
from jsparse.runtime.kernel import Kernel
import jittor as jt

_BASIS = """js::Basis{js::BasisKind(call.integer("kind")), call.integer("dims"), call.integer("terms"),
                      call.number("scale"), call.number("offset")}"""
_BASIS_ENCODE = Kernel("fields/basis.h", f"js::basis_encode(call, {_BASIS}, in0_p, in0_shape0, out0_p);")
_BASIS_GRAD = Kernel("fields/basis.h", f"js::basis_grad(call, {_BASIS}, in0_p, in1_p, in0_shape0, out0_p);")


def _grid_kernel(statement: str) -> Kernel:
    return Kernel(
        "fields/grid_encoding.h",
        f"""js::with_grid(in0_shape1, in2->ptr<js::GridLevel>(), in1_p, in2_shape0, in1_shape1,
                js::Interpolation(call.integer("interpolation")), [&](auto grid) {{ {statement}; }});""",
    )


_GRID_ENCODE = _grid_kernel("js::grid_encode(call, grid, in0_p, in0_shape0, out0_p)")
_TABLE_GRAD = _grid_kernel("js::grid_table_grad(call, grid, in0_p, in3_p, in0_shape0, in1_shape0, out0_p)")
_POSITION_GRAD = _grid_kernel("js::grid_position_grad(call, grid, in0_p, in3_p, in0_shape0, out0_p)")


def _numbers(basis: Basis) -> dict[str, float]:
    return {name: float(value) for name, value in basis._asdict().items()}


def basis_encode(basis: Basis, x: jt.Var, dtype: str) -> jt.Var:
    return _BASIS_ENCODE([(x.shape[0], basis.width)], [dtype], [x], _numbers(basis))[0]


def basis_grad(basis: Basis, x: jt.Var, dy: jt.Var) -> jt.Var:
    return _BASIS_GRAD([x.shape], [str(x.dtype)], [x, dy], _numbers(basis))[0]


def grid_encode(layout: GridLayout, x: jt.Var, table: jt.Var, dtype: str) -> jt.Var:
    shape = (x.shape[0], len(layout.levels) * table.shape[1])
    return _GRID_ENCODE([shape], [dtype], [x, table, layout.words], {"interpolation": int(layout.interpolation)})[0]


def grid_grad(layout: GridLayout, x: jt.Var, table: jt.Var, dy: jt.Var, of_table: bool) -> jt.Var:
    """The gradient of the table, or else of the positions."""
    kernel, like = (_TABLE_GRAD, table) if of_table else (_POSITION_GRAD, x)
    inputs, data = [x, table, layout.words, dy], {"interpolation": float(layout.interpolation)}
    return kernel([like.shape], [str(like.dtype)], inputs, data)[0]
