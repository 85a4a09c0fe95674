// jsparse._host: NumPy in, NumPy out. It uses neither CUDA nor Jittor, and releases the GIL while it works.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "host/surface.h"
#include "host/voxelize.h"

namespace py = pybind11;
using namespace jsparse;

namespace {

template <class T>
using Contiguous = py::array_t<T, py::array::c_style>;

template <int W, class T>
Points<W, T> view(const Contiguous<T>& positions, const std::array<double, W - 1>& size) {
  if (positions.ndim() != 2 || positions.shape(1) < W - 1 || positions.shape(1) > W || !positions.shape(0) ||
      positions.shape(0) > INT32_MAX)
    throw py::value_error("positions must have 1 to 2^31 - 1 rows, and a column per axis after an optional batch");
  Points<W, T> points{positions.data(), positions.shape(0), int(positions.shape(1)), {}};
  std::copy(size.begin(), size.end(), points.size.at);
  return points;
}

template <int W, class T>
std::array<std::array<int, W>, 2> corners(const Contiguous<T>& positions, std::array<double, W - 1> size) {
  const Points<W, T> points = view<W>(positions, size);
  const py::gil_scoped_release unlocked;
  const auto sites = points.corners();
  std::array<std::array<int, W>, 2> both;
  for (int i = 0; i < 2; ++i) std::copy_n(sites[i].at, W, both[i].begin());
  return both;
}

template <int W, class T>
py::tuple quantize(const Contiguous<T>& positions, std::array<double, W - 1> size, std::array<int, W> low,
                   std::array<int, W> bits) {
  const Points<W, T> points = view<W>(positions, size);
  Packing<W> packing;
  for (int c = 0; c < W; ++c) packing.low[c] = low[c], packing.step[c] = 1, packing.bits[c] = bits[c];
  py::array_t<int> inverse(points.count);
  std::vector<uint64_t> keys;
  {
    const py::gil_scoped_release unlocked;
    keys = find_voxels(points, packing, inverse.mutable_data());
  }
  const py::ssize_t voxels = keys.size();
  py::array_t<int> indices({voxels, py::ssize_t(points.columns)}), first(voxels), counts(voxels);
  {
    const py::gil_scoped_release unlocked;
    describe_voxels(points, packing, keys, inverse.data(), indices.mutable_data(), first.mutable_data(),
                    counts.mutable_data());
  }
  return py::make_tuple(indices, first, inverse, counts);
}

template <class T>
py::array_t<T> merge(const Contiguous<T>& values, const Contiguous<int>& inverse, const Contiguous<int>& counts,
                     bool average) {
  if (values.ndim() != 2 || values.shape(0) != inverse.size()) throw py::value_error("values need one row per point");
  py::array_t<T> merged({counts.size(), values.shape(1)});
  {
    const py::gil_scoped_release unlocked;
    merge_values(values.data(), values.shape(0), values.shape(1), inverse.data(), counts.data(), counts.size(), average,
                 merged.mutable_data());
  }
  return merged;
}

// Each fragment's face, voxel and barycentric coordinates. The caller checks the numbers: see `cut_faces`.
py::tuple fragments_of(const Contiguous<double>& positions, const Contiguous<int>& faces) {
  std::vector<Fragment> fragments;
  {
    const py::gil_scoped_release unlocked;
    fragments = cut_faces(positions.data(), faces.data(), faces.size() / 3);
  }
  const py::ssize_t count = fragments.size(), three = 3;
  py::array_t<int> owners(count), voxels({count, three});
  py::array_t<float> weights({count, three});
  for (py::ssize_t i = 0; i < count; ++i) {
    *owners.mutable_data(i) = fragments[i].face;
    std::copy_n(fragments[i].voxel, 3, voxels.mutable_data(i));
    std::copy_n(fragments[i].weights, 3, weights.mutable_data(i));
  }
  return py::make_tuple(owners, voxels, weights);
}

// The length of `size` and the type of the positions choose among the overloads.
template <int W, class... T>
void define(py::module_& module) {
  (module.def("corners", &corners<W, T>, py::arg().noconvert(), py::arg()), ...);
  (module.def("quantize", &quantize<W, T>, py::arg().noconvert(), py::arg(), py::arg(), py::arg()), ...);
}

}  // namespace

PYBIND11_MODULE(_host, module) {
  define<4, float, double, int32_t>(module);
  define<3, float, double, int32_t>(module);
  define<5, float, double, int32_t>(module);
  module.def("merge", &merge<float>, py::arg().noconvert(), py::arg(), py::arg(), py::arg());
  module.def("merge", &merge<double>, py::arg().noconvert(), py::arg(), py::arg(), py::arg());
  module.def("fragments", &fragments_of);
  module.attr("uses_sparsehash") = bool(JS_SPARSEHASH);
}
