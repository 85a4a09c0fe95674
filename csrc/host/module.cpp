// jsparse._host: NumPy in, NumPy out. It uses neither CUDA nor Jittor, and releases the GIL while it works.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "host/voxelize.h"

namespace py = pybind11;
using namespace jsparse;

namespace {

template <class T>
py::object quantize(const py::array_t<T, py::array::c_style>& positions, std::array<double, 3> size) {
  if (positions.ndim() != 2 || positions.shape(1) < 3 || positions.shape(1) > 4 || positions.shape(0) > INT32_MAX)
    throw py::value_error("positions must be [N, 3] or [N, 4], with N below 2^31");
  const py::ssize_t points = positions.shape(0), columns = positions.shape(1);
  py::array_t<int> inverse(points);
  std::vector<Voxel> voxels;
  try {
    int* inverse_data = inverse.mutable_data();
    const py::gil_scoped_release unlocked;
    voxels = voxelize(positions.data(), points, columns, {{size[0], size[1], size[2]}}, inverse_data);
  } catch (const BadPoint& bad) {
    return py::int_(bad.fault);
  }
  const py::ssize_t count = voxels.size();
  py::array_t<int> indices({count, columns}), first(count), counts(count);
  int *index_data = indices.mutable_data(), *first_data = first.mutable_data(), *count_data = counts.mutable_data();
  for (py::ssize_t v = 0; v < count; ++v) {
    std::copy_n(voxels[v].cell.at + 4 - columns, columns, index_data + v * columns);
    first_data[v] = voxels[v].first, count_data[v] = voxels[v].count;
  }
  return py::make_tuple(indices, first, inverse, counts);
}

}  // namespace

PYBIND11_MODULE(_host, module) {
  const char* doc = "(indices, first, inverse, counts) of the voxels, or the batch value of the first bad point.";
  module.def("quantize", &quantize<double>, doc);
  module.def("quantize", &quantize<float>, doc);
  module.def("quantize", &quantize<int32_t>, doc);
  module.attr("uses_sparsehash") = bool(JS_SPARSEHASH);
}
