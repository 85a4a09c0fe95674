// What the programs on LiDAR sweeps share. A sweep is KITTI's: x, y, z and intensity in float32.
#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "jsparse.h"

constexpr int64_t kColumns = 4;

inline void check(jsparse_status status) {
  if (status != JSPARSE_OK) throw std::runtime_error(jsparse_last_error());
}

inline std::vector<float> read_sweep(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<float> points;
  for (float point[kColumns]; file.read(reinterpret_cast<char*>(point), sizeof(point));)
    points.insert(points.end(), point, point + kColumns);
  if (!file.eof()) throw std::runtime_error("can't read " + path);
  if (file.gcount()) throw std::runtime_error(path + " is no whole number of points of four float32");
  return points;
}
