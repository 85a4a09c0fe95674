// The functions of include/jsparse.h that load and run Programs. They use the library through that interface alone.
#include <utility>

#include "program/file.h"
#include "program/runner.h"
#include "registry/boundary.h"

struct jsparse_program {
  std::string text;
  jsparse_device device;
  jsparse::program::Runner runner{text, device};
  const jsparse::program::Program& program = runner.program;
  jsparse::program::Buffers weights;
  std::shared_ptr<jsparse::program::Pool> pool = std::make_shared<jsparse::program::Pool>(JSPARSE_CPU);
};

namespace jsparse::program {
namespace {

// `weights_of(program)` gives its weights.
template <class F>
jsparse_program* new_program(const std::string& text, jsparse_device device, F weights_of) {
  check_device(device);
  std::unique_ptr<jsparse_program> made(new jsparse_program{text, device});
  made->weights = weights_of(made->program);
  return made.release();
}

Device device_of(jsparse_device kind, const jsparse_context* context) {
  check_device(kind);
  if (context && context->allocate) check_pointer(context->release, "the context's release");
  return {kind, context ? *context : jsparse_context{}};
}

Value caller_value(const jsparse_value& given, const std::string& name) {
  constexpr int64_t kMostElements = int64_t(1) << 48;
  const jsparse_tensor& tensor = given.tensor;
  bool sound = jsparse_dtype_name(tensor.dtype) && tensor.rank >= 0 && tensor.rank <= JSPARSE_MAX_RANK;
  for (int64_t axis = 0, room = kMostElements; sound && axis < tensor.rank; ++axis)
    sound = tensor.shape[axis] >= 0 && (room /= greater<int64_t>(tensor.shape[axis], 1));
  if (!sound || (Buffer(tensor).numel() && !tensor.data))
    JS_REFUSE("the input %s needs a type, a sound shape and data", name.c_str());
  return {tensor};
}

}  // namespace

// Functions with C linkage are the same in every namespace.
extern "C" {

JSPARSE_API jsparse_status jsparse_load_program(const char* path, jsparse_device device, jsparse_program** program) {
  return catching(last_error, [&] {
    check_pointer(path, "the path"), check_pointer(program, "the place for the program");
    try {
      ModelFile file(path);
      *program = new_program(file.text(), device,
                             [&](const Program& read) { return file.weights(read, Device{device}.made_current()); });
    } catch (const Error& error) {
      fail(error.status, "can't load %.250s: %s", path, error.message);
    }
  });
}

JSPARSE_API jsparse_status jsparse_parse_program(const char* text, jsparse_device device, jsparse_program** program) {
  return catching(last_error, [&] {
    check_pointer(text, "the text"), check_pointer(program, "the place for the program");
    *program = new_program(text, device, [](const Program& read) {
      if (!read.weights.empty()) JS_REFUSE("a Program that has weights must be loaded from its file");
      return Buffers();
    });
  });
}

JSPARSE_API void jsparse_free_program(jsparse_program* program) {
  const bool has_pool = program && program->device == JSPARSE_CUDA && !program->weights.empty();
  delete program;
  Error ignored;
  if (has_pool)
    catching(ignored, [] { Device{JSPARSE_CUDA}.wait(), driver().trim_pool(pool_of_current_card(), size_t(0)); });
}

JSPARSE_API jsparse_status jsparse_set_max_rows(jsparse_program* program, int32_t max_rows) {
  return catching(last_error, [&] {
    check_pointer(program, "the program");
    if (max_rows < 0) JS_REFUSE("max_rows can't be negative, got %d", max_rows);
    program->runner.max_rows = max_rows;
  });
}

JSPARSE_API int64_t jsparse_replays(const jsparse_program* program) {
  return program ? program->runner.replays.load() : 0;
}

JSPARSE_API const char* jsparse_program_text(const jsparse_program* program) {
  return program ? program->text.c_str() : nullptr;
}

JSPARSE_API const char* jsparse_program_port(const jsparse_program* program, jsparse_role role, int32_t index) {
  if (!program || (role != JSPARSE_INPUT && role != JSPARSE_OUTPUT)) return nullptr;
  const auto& ports = role == JSPARSE_INPUT ? program->program.inputs : program->program.outputs;
  return index >= 0 && size_t(index) < ports.size() ? ports[index].name.c_str() : nullptr;
}

JSPARSE_API jsparse_status jsparse_execute(const jsparse_program* program, const jsparse_value* inputs,
                                           int32_t input_count, jsparse_value* outputs, int32_t output_count,
                                           const jsparse_context* context) {
  return catching(last_error, [&] {
    check_pointer(program, "the program");
    const Program& steps = program->program;
    if (size_t(input_count) != steps.inputs.size() || size_t(output_count) != steps.outputs.size())
      JS_REFUSE("the model has %zu inputs and %zu outputs, got %d and %d", steps.inputs.size(), steps.outputs.size(),
                input_count, output_count);
    if (input_count) check_pointer(inputs, "the list of inputs");
    if (output_count) check_pointer(outputs, "the list of outputs");
    Device device = device_of(program->device, context);
    if (!device.is_gpu() && !device.context.allocate)
      program->pool->trim(), device.context = program->pool->context(), device.allocator = program->pool;
    const Recycling recycling(device.made_current());

    std::vector<Value> values;
    for (int i = 0; i < input_count; ++i) {
      if (inputs[i].batch_size < 0) JS_REFUSE("a batch size can't be negative, got %d", inputs[i].batch_size);
      Value* owned = static_cast<Value*>(inputs[i].owner);
      if (owned && !owned->tensor.dtype && !owned->sites && !owned->map && !owned->points && !owned->runs)
        JS_REFUSE("the input %d was spent by an earlier call", i);
      values.push_back(!owned            ? caller_value(inputs[i], steps.inputs[i].name)
                       : inputs[i].spend ? std::exchange(*owned, {})
                                         : *owned);
      values.back().batch_size = inputs[i].batch_size;
    }
    for (const Buffer& weight : program->weights) values.push_back({weight});
    std::vector<std::unique_ptr<Value>> made;
    for (Value& value : program->runner.run(device, std::move(values))) made.emplace_back(new Value(std::move(value)));
    for (int i = 0; i < output_count; ++i)
      outputs[i] = {made[i]->tensor, int32_t(made[i]->batch_size), 0, made[i].get()}, made[i].release();
  });
}

JSPARSE_API void jsparse_release(jsparse_value* value) {
  if (value) delete static_cast<Value*>(std::exchange(*value, {}).owner);
}

JSPARSE_API jsparse_status jsparse_read_value(const jsparse_value* value, jsparse_device device, void* host,
                                              const jsparse_context* context) {
  return catching(last_error, [&] {
    check_pointer(value, "the value");
    const Device where = device_of(device, context).made_current();
    const Buffer tensor = caller_value(*value, "to read").tensor;
    if (tensor.bytes()) check_pointer(host, "the host's memory");
    where.download(host, tensor.data, tensor.bytes());
  });
}

JSPARSE_API jsparse_status jsparse_make_value(const jsparse_tensor* host, jsparse_device device, jsparse_value* value,
                                              const jsparse_context* context) {
  return catching(last_error, [&] {
    check_pointer(host, "the tensor"), check_pointer(value, "the value");
    const Device where = device_of(device, context).made_current();
    const Buffer made = allocated(where, caller_value({*host}, "to copy").tensor);
    where.upload(made.data, host->data, made.bytes());
    *value = {made, 0, 0, new Value{made}};
  });
}

JSPARSE_API void jsparse_provide_kernels(jsparse_kernel_provider provider) { kernel_provider = provider; }

}  // extern "C"
}  // namespace jsparse::program
