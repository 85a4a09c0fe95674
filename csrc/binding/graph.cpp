// The Python module that puts kernels and their gradients into Jittor's graph. jsparse/runtime/direct.py builds it.
#include "binding/gradient_op.h"
#include "binding/host_memory.h"
#include "binding/interrupts.h"
#include "binding/pin.h"
#include "binding/program_call.h"
#include "binding/reading.h"
#include "binding/seeding.h"

namespace jittor {
DECLARE_FLAG(bool, no_grad);
DECLARE_FLAG(int, use_cuda);
DECLARE_FLAG(int, auto_convert_64_to_32);
}  // namespace jittor

namespace jsparse {
namespace {

using Arguments = PyObject* const*;

PyObject* wrap_all(vector<VarPtr> vars) {
  PyObjHolder list(PyList_New(vars.size()));
  for (size_t i = 0; i < vars.size(); ++i)
    PyList_SET_ITEM(list.obj, i, vars[i] ? to_py_object(new VarHolder(move(vars[i]))) : none());
  return list.release();
}

PyObject* kept(PyObject* object) { return Py_INCREF(object), object; }

// Waiting calls refer to a library and its signatures, so neither is ever destroyed.
PyObject* open_library(Arguments given) { return lend(new Library(from_py_object<string>(given[0]))); }

PyObject* find(Arguments given) {
  return lend(new Signature(*unwrap<Library>(given[0]), from_py_object<string>(given[1])));
}

// While a thread has a recorder, that gets its calls, gradients and pins.
thread_local PyObject* recorder = nullptr;

PyObject* set_recorder(Arguments given) {
  PyObject* before = std::exchange(recorder, given[0] == Py_None ? nullptr : kept(given[0]));
  return before ? before : none();
}

// The outputs, or else the name of a file of kernels that has to be built first.
PyObject* call(Arguments given) {
  const Signature& signature = *unwrap<Signature>(given[0]);
  if (recorder) return PyObject_CallMethod(recorder, "call", "sOO", signature.name.c_str(), given[1], given[2]);
  Call call(signature, use_cuda ? JSPARSE_CUDA : JSPARSE_CPU, given[1], given[2]);
  if (signature.library.load_kernel(&call.c, nullptr)) {
    const char* file = nullptr;
    const jsparse_status status = signature.library.load_kernel(&call.c, &file);
    if (status == JSPARSE_NO_KERNEL) return PyUnicode_FromString(file);
    signature.library.check(status);
  }
  return wrap_all(KernelOp::start(move(call), PyLong_AsLong(given[3]), deferring));
}

PyObject* set_untracked(Arguments given) { return PyBool_FromLong(std::exchange(untracked, given[0] == Py_True)); }

bool tracks() { return !no_grad && !untracked; }

PyObject* tracks_gradients(Arguments) { return PyBool_FromLong(tracks()); }

PyObject* attach_all(Arguments given) {
  if (!tracks()) return kept(given[0]);
  if (recorder) return PyObject_CallMethod(recorder, "attach_all", "OOO", given[0], given[1], given[2]);
  auto outputs = GradientOp::attach(map_items(given[0], required_var), map_items(given[1], var_of), given[2], given[3]);
  return outputs.empty() ? kept(given[0]) : wrap_all(move(outputs));
}

PyObject* pin(Arguments given) {
  if (recorder) return PyObject_CallMethod(recorder, "pin", "(O)", given[0]);
  Var* var = var_of(given[0]);
  return !tracks() || !var ? kept(given[0]) : jsparse::pin(var);
}

PyObject* differentiate(Arguments given) {
  return wrap_all(jsparse::differentiate(required_var(given[0]), map_items(given[1], required_var),
                                         PyObject_IsTrue(given[2]), PyObject_IsTrue(given[3])));
}

PyObject* open_executor(Arguments given) { return lend(new ProgramLibrary(from_py_object<string>(given[0]))); }

PyObject* parse_program(Arguments given) {
  return own(new ProgramCall(*unwrap<ProgramLibrary>(given[0]), from_py_object<string>(given[1]),
                             from_py_object<int>(given[2]), use_cuda));
}

PyObject* replays(Arguments given) { return PyLong_FromLongLong(unwrap<ProgramCall>(given[0])->replays()); }

PyObject* execute(Arguments given) { return (*unwrap<ProgramCall>(given[0]))(given[1], releasing); }

// No Python runs in here, so no other thread sees the flag.
PyObject* array(Arguments given) {
  static const auto make_array = get_op_info("array").get_constructor<VarPtr, PyObject*>();
  const Scoped<int> narrowing(auto_convert_64_to_32, 0);
  return to_py_object(new VarHolder(make_array(given[0])));
}

PyObject* begin_reading(Arguments given) { return own(new Reading(required_var(given[0]))); }

PyObject* read(Arguments given) {
  const Reading* reading = unwrap<Reading>(given[0]);
  const int* values = reading->wait();
  PyObjHolder list(PyList_New(reading->count));
  for (int i = 0; i < reading->count; ++i) PyList_SET_ITEM(list.obj, i, PyLong_FromLong(values[i]));
  return list.release();
}

PyObject* take_peak_bytes(Arguments) { return PyLong_FromLongLong(Meter::take_peak()); }

PyObject* are_vectors(Arguments given) {
  const int64 length = PyLong_AsLongLong(given[0]);
  const auto fits = map_items(given[1], [&](PyObject* object) -> int {
    if (Py_TYPE(object) != &PyjtVarHolder.ht_type) return object == Py_None;
    const Var* var = var_of(object);
    return var->is_float() && var->shape.size() == 1 && var->num == length;
  });
  return PyErr_Occurred() ? nullptr : PyBool_FromLong(!std::count(fits.begin(), fits.end(), 0));
}

// Whether a tuple of dicts and other containers holds just the objects of a second tuple, in order.
PyObject* hold_the_same(Arguments given) {
  if (!PyTuple_Check(given[0]) || !PyTuple_Check(given[1])) raise(PyExc_TypeError, "expected two tuples");
  Py_ssize_t seen = 0;
  const auto is_next = [&](PyObject* entry) {
    return seen < PyTuple_GET_SIZE(given[1]) && PyTuple_GET_ITEM(given[1], seen++) == entry;
  };
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given[0]); ++i) {
    PyObject *container = PyTuple_GET_ITEM(given[0], i), *entry;
    if (PyDict_CheckExact(container)) {
      for (Py_ssize_t at = 0; PyDict_Next(container, &at, nullptr, &entry);)
        if (!is_next(entry)) Py_RETURN_FALSE;
    } else {
      const auto same = map_items(container, [&](PyObject* item) -> int { return is_next(item); });
      if (std::count(same.begin(), same.end(), 0)) Py_RETURN_FALSE;
    }
  }
  return PyBool_FromLong(seen == PyTuple_GET_SIZE(given[1]));
}

template <PyObject* (*Function)(Arguments), int Count>
PyMethodDef method(const char* name) {
  PyObject* (*guarded)(PyObject*, Arguments, Py_ssize_t) = [](PyObject*, Arguments given, Py_ssize_t count) {
    try {
      if (count != Count) raise(PyExc_TypeError, "wrong number of arguments");
      return Function(given);
    } catch (const std::bad_alloc&) {
      return PyErr_Occurred() ? nullptr : PyErr_NoMemory();
    } catch (const std::exception& error) {
      if (!PyErr_Occurred()) PyErr_SetString(PyExc_RuntimeError, error.what());
      return static_cast<PyObject*>(nullptr);
    }
  };
  return {name, reinterpret_cast<PyCFunction>(guarded), METH_FASTCALL};
}

PyMethodDef methods[] = {method<open_library, 1>("open_library"),
                         method<find, 2>("find"),
                         method<call, 4>("call"),
                         method<attach_all, 4>("attach_all"),
                         method<pin, 1>("pin"),
                         method<set_untracked, 1>("set_untracked"),
                         method<tracks_gradients, 0>("tracks_gradients"),
                         method<differentiate, 4>("differentiate"),
                         method<set_recorder, 1>("set_recorder"),
                         method<open_executor, 1>("open_executor"),
                         method<parse_program, 3>("parse_program"),
                         method<replays, 1>("replays"),
                         method<execute, 2>("execute"),
                         method<array, 1>("array"),
                         method<begin_reading, 1>("begin_reading"),
                         method<read, 1>("read"),
                         method<take_peak_bytes, 0>("take_peak_bytes"),
                         method<are_vectors, 2>("are_vectors"),
                         method<hold_the_same, 2>("hold_the_same"),
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "jsparse_graph", nullptr, -1, methods};

}  // namespace
}  // namespace jsparse

PyMODINIT_FUNC PyInit_jsparse_graph() {
  jsparse::rewind_on_seeding();
  jsparse::forget_freed_vars();
  jsparse::check_host_allocations();
  jsparse::outlive_interrupted_children();
  return PyModule_Create(&jsparse::definition);
}
