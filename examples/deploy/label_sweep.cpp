// Labels each point of a LiDAR sweep with an exported model, on the CPU or a GPU.
//
//   label_sweep MODEL SWEEP.bin OUTPUT.label [cuda]
//
// The model takes the points, float32 [N, 4], and gives a score for each point and class: export_labeller.py writes
// one. The files are KITTI's: x, y, z and intensity in float32, and a uint32 label for each point.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep.h"

namespace {

// The place of the highest score of each point.
std::vector<uint32_t> label(const jsparse_program* model, jsparse_device device, std::vector<float>& points) {
  const int64_t count = points.size() / kColumns;
  const jsparse_tensor on_host{points.data(), JSPARSE_FLOAT32, 2, {count, kColumns}};
  jsparse_value input, output;
  check(jsparse_make_value(&on_host, device, &input, nullptr));
  check(jsparse_execute(model, &input, 1, &output, 1, nullptr));
  const jsparse_tensor& result = output.tensor;
  if (result.dtype != JSPARSE_FLOAT32 || result.rank != 2 || result.shape[0] != count)
    throw std::runtime_error("the model must give a row of float32 scores for each point");
  const int64_t classes = result.shape[1];
  std::vector<float> scores(count * classes);
  check(jsparse_read_value(&output, device, scores.data(), nullptr));
  jsparse_release(&input);
  jsparse_release(&output);

  std::vector<uint32_t> labels;
  for (auto row = scores.begin(); row != scores.end(); row += classes)
    labels.push_back(std::max_element(row, row + classes) - row);
  return labels;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4 && !(argc == 5 && argv[4] == std::string("cuda")))
    throw std::runtime_error("usage: label_sweep MODEL SWEEP.bin OUTPUT.label [cuda]");
  const jsparse_device device = argc == 5 ? JSPARSE_CUDA : JSPARSE_CPU;
  jsparse_program* model;
  check(jsparse_load_program(argv[1], device, &model));
  std::vector<float> points = read_sweep(argv[2]);
  const std::vector<uint32_t> labels = label(model, device, points);
  jsparse_free_program(model);

  std::ofstream file(argv[3], std::ios::binary);
  if (!file.write(reinterpret_cast<const char*>(labels.data()), labels.size() * sizeof(uint32_t)).flush())
    throw std::runtime_error(std::string("can't write ") + argv[3]);
  std::cout << "Labelled " << labels.size() << " points.\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
