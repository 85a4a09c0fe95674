// Trains a neural field on the CPU, through the C interface alone: a hash grid and a small perceptron learn the colours
// of a procedural image. Each step draws new points, so each loss that it prints is on points that it has never seen.
//
//   train_field [STEPS]
#include <jsparse.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

// A tensor that owns its memory. Copies share it.
struct Array {
  jsparse_tensor tensor;
  std::shared_ptr<std::byte[]> memory;

  explicit Array(const jsparse_tensor& form) : tensor(form), memory(new std::byte[size() * kValueBytes]) {
    static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= JSPARSE_ALIGNMENT);
    tensor.data = memory.get();
  }

  int64_t size() const {
    int64_t values = 1;
    for (int axis = 0; axis < tensor.rank; ++axis) values *= tensor.shape[axis];
    return values;
  }

  float* floats() const { return static_cast<float*>(tensor.data); }

  static constexpr int kValueBytes = 4;  // every array here is float32 or int32
};

using Arrays = std::vector<Array>;

// What one parameter of an operation gets: a number, an array, a list of arrays, or nothing.
struct Argument {
  std::vector<jsparse_tensor> tensors;
  std::vector<double> numbers;

  Argument() = default;
  Argument(double number) : numbers{number} {}
  Argument(const Array& array) : tensors{array.tensor} {}
  Argument(const Arrays& arrays) {
    for (const Array& array : arrays) tensors.push_back(array.tensor);
  }
};

void check(jsparse_status status) {
  if (status != JSPARSE_OK) throw std::runtime_error(jsparse_last_error());
}

// Runs an operation, and returns those outputs that the call has. csrc/*/*_ops.cpp give the order of the arguments.
Arrays run(const char* name, const std::vector<Argument>& given) {
  std::vector<jsparse_argument> arguments;
  for (const auto& [tensors, numbers] : given)
    arguments.push_back({tensors.data(), numbers.data(), int32_t(tensors.size() + numbers.size())});

  constexpr int kMaxOutputs = 32;
  jsparse_tensor outputs[kMaxOutputs];
  jsparse_call call{nullptr, JSPARSE_CPU, arguments.data(), int32_t(arguments.size()), outputs, kMaxOutputs};
  check(jsparse_find(name, &call.operation));
  check(jsparse_infer(&call));

  Arrays results;
  for (int i = 0; i < call.output_count; ++i)
    if (outputs[i].dtype != JSPARSE_NONE) outputs[i] = results.emplace_back(outputs[i]).tensor;
  check(jsparse_run(&call, nullptr));
  return results;
}

// Choices are passed as their positions in Interpolation, Activation and LossKind.
constexpr int kLinearInterpolation = 1, kRelu = 1, kL2Loss = 4;

constexpr int kDims = 2, kColours = 3, kBatch = 4096, kNeurons = 32;
constexpr int kLevels = 8, kFeaturesPerLevel = 2, kBaseResolution = 4, kHashedEntries = 1 << 12;
constexpr double kRate = 1e-2, kDecay = 0, kBeta1 = 0.9, kBeta2 = 0.99, kEpsilon = 1e-15;

std::mt19937 generator(0);

Array uniform(int64_t rows, int64_t columns, float low, float high) {
  Array array({nullptr, JSPARSE_FLOAT32, 2, {rows, columns}});
  std::uniform_real_distribution<float> draw(low, high);
  for (int64_t i = 0; i < array.size(); ++i) array.floats()[i] = draw(generator);
  return array;
}

Array filled_like(const jsparse_tensor& form, float value) {
  Array array(form);
  std::fill_n(array.floats(), array.size(), value);
  return array;
}

// A linear layer is a convolution with one tap and no map. A transposed weight is [outputs, inputs].
Array linear(const Array& x, const Array& weight, bool transposed) {
  const double rows = x.tensor.shape[0];
  return run("conv", {x, weight, double(transposed), /*map=*/{}, rows, /*flipped=*/false, /*exact=*/true})[0];
}

class Field {
 public:
  Field() {
    // Each level has twice the resolution of the last. One with more vertices than kHashedEntries is hashed.
    struct Level {
      float scale;
      uint32_t resolution, first, size;  // a resolution of 0 means hashed
    } levels[kLevels];
    uint32_t entries = 0;
    for (int i = 0; i < kLevels; ++i) {
      const uint32_t side = kBaseResolution << i;
      const bool hashed = side * side > kHashedEntries;
      levels[i] = {side - 1.0f, hashed ? 0 : side, entries, hashed ? kHashedEntries : side * side};
      entries += levels[i].size;
    }
    std::memcpy(levels_.tensor.data, levels, sizeof(levels));

    parameters_.push_back(uniform(entries, kFeaturesPerLevel, -1e-4f, 1e-4f));
    int inputs = kLevels * kFeaturesPerLevel;
    for (int outputs : {kNeurons, kNeurons, kColours}) {
      const float bound = std::sqrt(6.0f / (inputs + outputs));
      parameters_.push_back(uniform(inputs, outputs, -bound, bound));
      inputs = outputs;
    }
    for (int moment = 0; moment < 2; ++moment)
      for (const Array& parameter : parameters_) moments_.push_back(filled_like(parameter.tensor, 0));
  }

  // Takes one step of Adam, and returns the loss before it.
  float train(const Array& points, const Array& targets) {
    const Array table = parameters_[0];
    const int layers = parameters_.size() - 1;

    // Layer i multiplies inputs[i - 1] by parameters_[i], which gives sums[i].
    Arrays sums = run("grid_encode", {points, table, levels_, kLinearInterpolation, JSPARSE_FLOAT32}), inputs;
    for (int i = 1; i <= layers; ++i) {
      inputs.push_back(i == 1 ? sums[0] : run("activate", {sums[i - 1], kRelu})[0]);
      sums.push_back(linear(inputs[i - 1], parameters_[i], false));
    }
    const Array loss = run("field_loss", {sums[layers], targets, kL2Loss})[0];

    Arrays gradients = parameters_;  // each is replaced
    Array dy = run("field_loss_grad", {sums[layers], targets, kL2Loss, filled_like(loss.tensor, 1)})[0];
    for (int i = layers; i >= 1; --i) {
      gradients[i] = run("conv_weight_grad",
                         {inputs[i - 1], parameters_[i], /*transposed=*/false, dy, /*pairs=*/{}, /*exact=*/true})[0];
      dy = linear(dy, parameters_[i], true);
      if (i > 1) dy = run("activate", {sums[i - 1], kRelu, dy})[0];
    }
    gradients[0] = run("grid_grad",
                       {points, table, levels_, kLinearInterpolation, dy, /*wants_x=*/false, /*wants_table=*/true})[0];

    // It returns the new moments, and then the new parameters.
    const Arrays stepped = run("adam_step", {parameters_, gradients, moments_, /*scaling=*/{}, kRate, kDecay, kBeta1,
                                             kBeta2, kEpsilon, ++steps_, /*decoupled=*/false});
    const auto boundary = stepped.begin() + moments_.size();
    moments_.assign(stepped.begin(), boundary);
    parameters_.assign(boundary, stepped.end());
    return loss.floats()[0];
  }

 private:
  Array levels_{{nullptr, JSPARSE_INT32, 2, {kLevels, 4}}};
  Arrays parameters_;  // the grid's table, then each layer's weight as [inputs, outputs]
  Arrays moments_;     // Adam's mean gradient for each parameter, then its mean square for each
  double steps_ = 0;
};

// Rings around the centre of the unit square, which get finer outward and are shifted in each colour.
Array image_at(const Array& points) {
  const int64_t rows = points.tensor.shape[0];
  Array colours({nullptr, JSPARSE_FLOAT32, 2, {rows, kColours}});
  for (int64_t row = 0; row < rows; ++row) {
    const float x = points.floats()[row * kDims] - 0.5f, y = points.floats()[row * kDims + 1] - 0.5f;
    for (int c = 0; c < kColours; ++c)
      colours.floats()[row * kColours + c] = 0.5f + 0.5f * std::sin(150 * (x * x + y * y) + 2 * c);
  }
  return colours;
}

}  // namespace

int main(int argc, char** argv) try {
  char* rest = nullptr;
  const long steps = argc > 1 ? std::strtol(argv[1], &rest, 10) : 500;
  if (argc > 2 || steps < 1 || (rest && *rest))
    throw std::invalid_argument("usage: train_field [STEPS], where STEPS is a positive number");

  Field field;
  for (long step = 1; step <= steps; ++step) {
    const Array points = uniform(kBatch, kDims, 0, 1);
    const float loss = field.train(points, image_at(points));
    if (step == 1 || step % 50 == 0 || step == steps) std::printf("step %ld: loss %.3e\n", step, loss);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
