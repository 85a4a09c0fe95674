// The functions of include/jsparse.h. The build includes every family's file after this one.
#include "registry/boundary.h"
#include "registry/loader.h"

namespace jsparse {
namespace {

Loader& loader_of(jsparse_device device) {
  static Loader* const loaders[] = {new Loader(JSPARSE_CPU), new Loader(JSPARSE_CUDA)};
  return check_device(device), *loaders[device];
}

void check_call(const jsparse_call* call) {
  check_pointer(call, "the call");
  check_pointer(call->operation, "the call's operation");
  loader_of(call->device);
  if (call->argument_count < 0 || call->output_count < 0) fail(JSPARSE_INVALID_ARGUMENT, "a call's count is negative");
  if (call->argument_count) check_pointer(call->arguments, "the call's list of arguments");
  if (call->output_count) check_pointer(call->outputs, "the call's list of outputs");
}

// The unit of a call whose outputs must be those that it infers.
Unit check_outputs(const jsparse_call* call) {
  check_call(call);
  thread_local std::vector<jsparse_tensor> wanted;
  wanted.resize(greater<size_t>(wanted.size(), call->output_count));
  jsparse_call copy = *call;
  copy.outputs = wanted.data();
  const Unit unit = call->operation->infer(copy);
  const char* name = call->operation->name;
  if (copy.output_count != call->output_count)
    fail(JSPARSE_INVALID_ARGUMENT, "%s has %d outputs, got %d", name, copy.output_count, call->output_count);
  for (int i = 0; i < copy.output_count; ++i) {
    const jsparse_tensor &got = call->outputs[i], &made = wanted[i];
    if (got.dtype != made.dtype)
      fail(JSPARSE_WRONG_TYPE, "%s needs output %d of type %s", name, i, jsparse_dtype_name(made.dtype));
    if (made.dtype && (got.rank != made.rank || !std::equal(made.shape, made.shape + made.rank, got.shape)))
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs output %d in the shape that jsparse_infer gives", name, i);
  }
  return unit;
}

void check_data(const jsparse_call& call) {
  const jsparse_operation& op = *call.operation;
  const auto check = [&](const char* name, const Tensor& tensor, int alignment) {
    if (tensor.numel() && !(tensor.data() && is_aligned(tensor.data(), alignment)))
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs data for %s that isn't null and is aligned to %d bytes", op.name, name,
           alignment);
  };
  for (int i = 0; i < call.argument_count; ++i)
    for (int j = 0; op.parameters[i].role == JSPARSE_INPUT && j < call.arguments[i].count; ++j) {
      const Tensor tensor(call.arguments[i].tensors + j);
      check(op.parameters[i].name, tensor, facts_of(tensor.dtype()).bytes);
    }
  for (int i = 0; i < call.output_count; ++i) check("each output", Tensor(call.outputs + i), JSPARSE_ALIGNMENT);
}

template <class List>
auto entry_at(const List& list, int32_t index) {
  return index >= 0 && size_t(index) < list.size() ? &list[index] : nullptr;
}

}  // namespace
}  // namespace jsparse

using namespace jsparse;

const char* jsparse_last_error() { return last_error.message; }

const char* jsparse_dtype_name(jsparse_dtype dtype) {
  return dtype >= 0 && dtype < JSPARSE_DTYPE_COUNT ? facts_of(Dtype(dtype)).name : nullptr;
}

const char* jsparse_operation_name(int32_t index) {
  const jsparse_operation* op = entry_at(catalogue().operations, index);
  return op ? op->name : nullptr;
}

jsparse_status jsparse_find(const char* name, const jsparse_operation** operation) {
  return catching(last_error, [&] {
    check_pointer(name, "the name");
    check_pointer(operation, "the place for the operation");
    for (const jsparse_operation& op : catalogue().operations)
      if (!std::strcmp(op.name, name)) return void(*operation = &op);
    fail(JSPARSE_NOT_FOUND, "there is no operation named %s", name);
  });
}

const jsparse_parameter* jsparse_parameter_at(const jsparse_operation* operation, int32_t index) {
  return operation ? entry_at(operation->parameters, index) : nullptr;
}

jsparse_status jsparse_infer(jsparse_call* call) {
  return catching(last_error, [&] { check_call(call), call->operation->infer(*call); });
}

jsparse_status jsparse_run(const jsparse_call* call, const jsparse_context* context) {
  static const jsparse_context kDefault{};
  UnitEntry entry = nullptr;
  const jsparse_status status = catching(last_error, [&] {
    const Unit unit = check_outputs(call);
    check_data(*call);
    if (context && context->allocate) check_pointer(context->release, "the context's release");
    entry = loader_of(call->device).find(*call->operation->family, unit);
  });
  return status ? status : entry(call->operation->index, call, context ? context : &kDefault, &last_error);
}

jsparse_status jsparse_add_kernels(jsparse_device device, const char* folder) {
  return catching(last_error, [&] { check_pointer(folder, "the folder"), loader_of(device).add_folder(folder); });
}

jsparse_status jsparse_load_kernel(const jsparse_call* call, const char** file) {
  return catching(last_error, [&] {
    thread_local std::string name;
    const Unit unit = check_outputs(call);
    if (file) *file = (name = unit_file(*call->operation->family, unit)).c_str();
    loader_of(call->device).find(*call->operation->family, unit);
  });
}

const char* jsparse_kernel_file(jsparse_device device, int32_t index) {
  thread_local std::string name;
  name.clear();
  catching(last_error, [&] {
    loader_of(device);
    for (const Family& family : catalogue().families)
      for (const Unit& unit : family.prebuilt(device))
        if (index >= 0 && index-- == 0) name = unit_file(family, unit);
  });
  return name.empty() ? nullptr : name.c_str();
}

const char* jsparse_cpu_level(int32_t index) {
  const char* const* level = entry_at(cpu_levels(), index);
  return level ? *level : nullptr;
}
