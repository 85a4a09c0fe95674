// Prints the boxes that an exported detector finds in a LiDAR sweep, on the CPU or a GPU.
//
//   find_boxes MODEL SWEEP.bin [cuda]
//
// The model takes the points, float32 [N, 4], and gives rows of a box, its score and its label, float32 [1, K, 9].
// examples/detection/detect.py --export writes one.
#include <cstdio>
#include <iostream>

#include "sweep.h"

namespace {

constexpr int kBoxColumns = 7, kScore = 7, kLabel = 8, kDetectionColumns = 9;

std::vector<float> detect(const jsparse_program* model, jsparse_device device, std::vector<float>& points) {
  const jsparse_tensor on_host{points.data(), JSPARSE_FLOAT32, 2, {int64_t(points.size()) / kColumns, kColumns}};
  jsparse_value input, output;
  check(jsparse_make_value(&on_host, device, &input, nullptr));
  check(jsparse_execute(model, &input, 1, &output, 1, nullptr));
  const jsparse_tensor& result = output.tensor;
  if (result.dtype != JSPARSE_FLOAT32 || result.rank != 3 || result.shape[0] != 1 ||
      result.shape[2] != kDetectionColumns)
    throw std::runtime_error("the model must give detections, as float32 [1, K, 9]");
  std::vector<float> detections(result.shape[1] * kDetectionColumns);
  check(jsparse_read_value(&output, device, detections.data(), nullptr));
  jsparse_release(&input);
  jsparse_release(&output);
  return detections;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && !(argc == 4 && argv[3] == std::string("cuda")))
    throw std::runtime_error("usage: find_boxes MODEL SWEEP.bin [cuda]");
  const jsparse_device device = argc == 4 ? JSPARSE_CUDA : JSPARSE_CPU;
  jsparse_program* model;
  check(jsparse_load_program(argv[1], device, &model));
  std::vector<float> points = read_sweep(argv[2]);
  const std::vector<float> detections = detect(model, device, points);
  jsparse_free_program(model);

  std::puts("label,score,x,y,z,length,width,height,heading");
  // Unused rows come last, and have the label -1.
  for (auto row = detections.begin(); row != detections.end() && row[kLabel] >= 0; row += kDetectionColumns) {
    std::printf("%.0f,%.3f", row[kLabel], row[kScore]);
    for (int column = 0; column < kBoxColumns; ++column) std::printf(",%.3f", row[column]);
    std::puts("");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
