// How long a new C++ process takes to give its first result. compiled.py builds and starts it.
//
//   ready DEVICE KERNELS MODEL VALUES INDICES
//
// The last two are raw files: float32 [N, 4] and int32 [N, 4]. It prints the seconds that the device's context took,
// and the monotonic clock once the result is on the host.
#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "jsparse.h"

namespace {

void check(jsparse_status status) {
  if (status != JSPARSE_OK) throw std::runtime_error(jsparse_last_error());
}

jsparse_value uploaded(std::string rows, jsparse_dtype dtype, jsparse_device device) {
  const jsparse_tensor on_host{rows.data(), dtype, 2, {int64_t(rows.size() / 16), 4}};
  jsparse_value value;
  check(jsparse_make_value(&on_host, device, &value, nullptr));
  return value;
}

std::string contents(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

int main(int, char** argv) {
  const jsparse_device device = std::stoi(argv[1]);
  const double start = now();
  uploaded(std::string(16, 0), JSPARSE_INT32, device);  // the first use of a GPU makes its context
  const double context = now() - start;

  jsparse_program* model;
  check(jsparse_add_kernels(device, argv[2]));
  check(jsparse_load_program(argv[3], device, &model));
  const jsparse_value inputs[] = {uploaded(contents(argv[4]), JSPARSE_FLOAT32, device),
                                  uploaded(contents(argv[5]), JSPARSE_INT32, device)};
  std::vector<jsparse_value> outputs;
  while (jsparse_program_port(model, JSPARSE_OUTPUT, outputs.size())) outputs.emplace_back();
  check(jsparse_execute(model, inputs, 2, outputs.data(), outputs.size(), nullptr));
  const jsparse_value& output = outputs[0];
  std::string result(output.tensor.shape[0] * output.tensor.shape[1] * sizeof(float), 0);
  check(jsparse_read_value(&output, device, result.data(), nullptr));
  std::cout << std::fixed << context << ' ' << now() << '\n';
}
