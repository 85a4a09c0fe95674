// Calls of the library's operations, from Python's arguments. It goes through the C interface alone.
#pragma once

#include <dlfcn.h>

#include "binding/python.h"
#include "include/jsparse.h"

namespace jsparse {

#define JS_FUNCTION(name) decltype(&jsparse_##name) name = reinterpret_cast<decltype(name)>(symbol("jsparse_" #name))

// The library's place is known only at run time.
class Library {
  void* handle_;

 protected:
  void* symbol(const char* name) const {
    void* found = handle_ ? dlsym(handle_, name) : nullptr;
    if (!found) raise(PyExc_ImportError, dlerror());
    return found;
  }

 public:
  explicit Library(const string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    for (jsparse_dtype dtype = JSPARSE_NONE + 1; dtype < JSPARSE_DTYPE_COUNT; ++dtype)
      dtypes_[(jittor_dtypes[dtype] = NanoString(dtype_name(dtype))).index()] = dtype;
  }

  JS_FUNCTION(last_error);
  JS_FUNCTION(dtype_name);
  JS_FUNCTION(find);
  JS_FUNCTION(parameter_at);
  JS_FUNCTION(infer);
  JS_FUNCTION(load_kernel);
  JS_FUNCTION(run);
  NanoString jittor_dtypes[JSPARSE_DTYPE_COUNT];

  jsparse_tensor describe(const Var* var) const {
    jsparse_tensor tensor{nullptr, dtypes_[var->ns.index()], int32_t(var->shape.size()), {}};
    for (int axis = 0; axis < std::min(tensor.rank, JSPARSE_MAX_RANK); ++axis) tensor.shape[axis] = var->shape[axis];
    return tensor;
  }

  void check(jsparse_status status) const {
    if (status == JSPARSE_OK) return;
    raise(status == JSPARSE_WRONG_TYPE         ? PyExc_TypeError
          : status == JSPARSE_INVALID_ARGUMENT ? PyExc_ValueError
          : status == JSPARSE_NOT_FOUND        ? PyExc_LookupError
          : status == JSPARSE_OUT_OF_MEMORY    ? PyExc_MemoryError
                                               : PyExc_RuntimeError,
          last_error());
  }

 private:
  jsparse_dtype dtypes_[1 << NanoString::_index_nbits] = {};
};

// A build of it that has the executor.
struct ProgramLibrary : Library {
  using Library::Library;

  JS_FUNCTION(parse_program);
  JS_FUNCTION(free_program);
  JS_FUNCTION(program_port);
  JS_FUNCTION(set_max_rows);
  JS_FUNCTION(replays);
  JS_FUNCTION(execute);
  JS_FUNCTION(release);
};

#undef JS_FUNCTION

struct Signature {
  struct Parameter {
    PyObject* name;  // interned, and kept for good
    bool takes_tensors;
  };

  const Library& library;
  const string name;
  const jsparse_operation* operation;
  vector<Parameter> parameters;

  Signature(const Library& library, const string& name) : library(library), name(name) {
    library.check(library.find(name.c_str(), &operation));
    for (int i = 0; const jsparse_parameter* found = library.parameter_at(operation, i); ++i)
      if (found->role != JSPARSE_OUTPUT)
        parameters.push_back({PyUnicode_InternFromString(found->name), found->role == JSPARSE_INPUT});
  }

  size_t place_of(PyObject* keyword) const {
    for (size_t i = 0; i < parameters.size(); ++i)
      if (parameters[i].name == keyword) return i;
    for (size_t i = 0; i < parameters.size(); ++i)
      if (!PyUnicode_Compare(parameters[i].name, keyword)) return i;
    raise(PyExc_TypeError, (name + " has no parameter " + from_py_object<string>(keyword)).c_str());
  }
};

// A checked call, with the types and shapes of its outputs. It keeps all that it points to, and may be moved.
class Call {
 public:
  const Signature& signature;
  jsparse_call c;
  vector<Var*> vars;  // one for each of `tensors`
  vector<jsparse_tensor> tensors, outputs;

  Call(const Signature& signature, jsparse_device device, PyObject* positional, PyObject* keywords)
      : signature(signature), arguments_(signature.parameters.size()) {
    const vector<PyObject*> given = in_order(positional, keywords);
    vars.reserve(given.size()), tensors.reserve(given.size()), numbers_.reserve(given.size());
    for (size_t i = 0; i < given.size(); ++i)
      arguments_[i].count = given[i] == Py_None ? 0 : add_all(given[i], signature.parameters[i].takes_tensors);
    size_t tensor = 0, number = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      jsparse_argument& argument = arguments_[i];
      if (signature.parameters[i].takes_tensors)
        argument.tensors = tensors.data() + tensor, tensor += argument.count;
      else
        argument.numbers = numbers_.data() + number, number += argument.count;
    }
    c = {signature.operation, device, arguments_.data(), int32_t(arguments_.size()), nullptr, kUsualOutputs};
    infer();
  }

  Call(Call&&) = default;

 private:
  static constexpr int kUsualOutputs = 4;

  vector<PyObject*> in_order(PyObject* positional, PyObject* keywords) const {
    const size_t count = PyTuple_GET_SIZE(positional);
    vector<PyObject*> given(signature.parameters.size(), Py_None);
    if (count > given.size()) raise(PyExc_TypeError, (signature.name + " got too many arguments").c_str());
    for (size_t i = 0; i < count; ++i) given[i] = PyTuple_GET_ITEM(positional, i);
    PyObject *keyword, *value;
    for (Py_ssize_t at = 0; PyDict_Next(keywords, &at, &keyword, &value);) {
      const size_t place = signature.place_of(keyword);
      if (place < count) raise(PyExc_TypeError, (signature.name + " got an argument twice").c_str());
      given[place] = value;
    }
    return given;
  }

  int add_all(PyObject* object, bool as_tensors) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return add(object, as_tensors), 1;
    const int count = PySequence_Fast_GET_SIZE(object);
    for (int i = 0; i < count; ++i) add(PySequence_Fast_GET_ITEM(object, i), as_tensors);
    return count;
  }

  void add(PyObject* object, bool as_tensor) {
    if (as_tensor) {
      vars.push_back(required_var(object));
      return tensors.push_back(signature.library.describe(vars.back()));
    }
    numbers_.push_back(PyFloat_AsDouble(object));
    if (numbers_.back() == -1 && PyErr_Occurred()) throw std::runtime_error("expected a number");
  }

  void infer() {
    jsparse_status status;
    do {
      outputs.resize(c.output_count);
      c.outputs = outputs.data();
      status = signature.library.infer(&c);
    } while (size_t(c.output_count) > outputs.size());
    signature.library.check(status);
    outputs.resize(c.output_count);
  }

  vector<jsparse_argument> arguments_;
  vector<double> numbers_;
};

}  // namespace jsparse
