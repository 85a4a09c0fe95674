// Passing Vars and errors between Python and C++.
#pragma once

#include <utility>

#include "pyjt/py_converter.h"
#include "var.h"
#include "var_holder.h"

namespace jsparse {

using namespace jittor;

inline PyObject* wrap(Var* var) { return to_py_object(new VarHolder(var)); }

inline PyObject* none() { Py_RETURN_NONE; }

[[noreturn]] inline void raise(PyObject* kind, const char* message) {
  PyErr_SetString(kind, message);
  throw std::runtime_error(message);
}

// The Var of a Python object, or null for None.
inline Var* var_of(PyObject* object) {
  if (object == Py_None) return nullptr;
  if (Py_TYPE(object) != &PyjtVarHolder.ht_type) raise(PyExc_TypeError, "expected a Var");
  return GET_RAW_PTR(VarHolder, object)->var;
}

inline Var* required_var(PyObject* object) {
  if (object == Py_None) raise(PyExc_TypeError, "expected a Var, got None");
  return var_of(object);
}

// f(item) for each item of a Python sequence.
template <class F>
auto map_items(PyObject* sequence, F f) {
  PyObjHolder items(PySequence_Fast(sequence, "expected a sequence"));
  vector<decltype(f(sequence))> values;
  values.reserve(PySequence_Fast_GET_SIZE(items.obj));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.obj); ++i)
    values.push_back(f(PySequence_Fast_GET_ITEM(items.obj, i)));
  return values;
}

template <class T>
T* unwrap(PyObject* capsule) {
  void* pointer = PyCapsule_GetPointer(capsule, typeid(T).name());
  if (!pointer) raise(PyExc_TypeError, "got the wrong kind of handle");
  return static_cast<T*>(pointer);
}

template <class T>
PyObject* lend(T* pointer) {
  return PyCapsule_New(pointer, typeid(T).name(), nullptr);
}

// A Python object that deletes `pointer` when it dies.
template <class T>
PyObject* own(T* pointer) {
  return PyCapsule_New(pointer, typeid(T).name(), [](PyObject* capsule) { delete unwrap<T>(capsule); });
}

// Gives a variable another value until the end of the block.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace jsparse
