// jsparse.h from C: right calls work, and wrong ones get a code and a message. tests/runtime/test_library.py runs it.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jsparse.h"

#define CHECK(condition)                                                                     \
  if (!(condition)) {                                                                        \
    printf("line %d fails: %s (%s)\n", __LINE__, #condition, jsparse_last_error()), exit(1); \
  }
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(jsparse_last_error(), words))

enum { kReferences = 1000 };

static int64_t queries[] = {21, 5, 0}, references[kReferences];
static _Alignas(JSPARSE_ALIGNMENT) int32_t found[4];
static jsparse_tensor inputs[2], output;
static jsparse_argument arguments[3];
static jsparse_call call;

// A right call of "spquery".
static void reset(void) {
  for (int i = 0; i < kReferences; ++i) references[i] = 7 * i;
  inputs[0] = (jsparse_tensor){queries, JSPARSE_INT64, 1, {3}};
  inputs[1] = (jsparse_tensor){references, JSPARSE_INT64, 1, {kReferences}};
  for (int i = 0; i < 3; ++i) arguments[i] = (jsparse_argument){inputs + i % 2, NULL, 1};
  call = (jsparse_call){NULL, JSPARSE_CPU, arguments, 2, &output, 1};
  CHECK(!jsparse_find("spquery", &call.operation) && !jsparse_infer(&call));
  output.data = memset(found, 0, sizeof(found));
}

static void check_it_runs(const jsparse_context* context) {
  reset();
  CHECK(output.dtype == JSPARSE_INT32 && output.rank == 1 && output.shape[0] == 3);
  CHECK(!jsparse_run(&call, context) && found[0] == 3 && found[1] == -1 && found[2] == 0);
}

#define BROKEN(damage, status, words) \
  reset(), damage;                    \
  REFUSED(jsparse_run(&call, NULL), status, words)

static void check_wrong_calls(void) {
  const jsparse_operation* operation;
  REFUSED(jsparse_find("nothing", &operation), JSPARSE_NOT_FOUND, "nothing");
  REFUSED(jsparse_find(NULL, &operation), JSPARSE_INVALID_ARGUMENT, "null");
  REFUSED(jsparse_find("spquery", NULL), JSPARSE_INVALID_ARGUMENT, "null");
  REFUSED(jsparse_infer(NULL), JSPARSE_INVALID_ARGUMENT, "null");
  REFUSED(jsparse_run(NULL, NULL), JSPARSE_INVALID_ARGUMENT, "null");
  REFUSED(jsparse_load_kernel(NULL, NULL), JSPARSE_INVALID_ARGUMENT, "null");
  REFUSED(jsparse_add_kernels(JSPARSE_CPU, NULL), JSPARSE_INVALID_ARGUMENT, "null");
  CHECK(!jsparse_parameter_at(NULL, 0) && !jsparse_operation_name(-1) && !jsparse_dtype_name(99));
  CHECK(!jsparse_kernel_file(7, 0) && !jsparse_cpu_level(9));

  BROKEN(inputs[0].dtype = JSPARSE_FLOAT32, JSPARSE_WRONG_TYPE, "queries of type int64, got float32");
  BROKEN(inputs[0].dtype = -5, JSPARSE_WRONG_TYPE, "no type");
  BROKEN(inputs[1].rank = 2, JSPARSE_INVALID_ARGUMENT, "references with 1 axes");
  BROKEN(inputs[0].rank = 99, JSPARSE_INVALID_ARGUMENT, "axes");
  BROKEN(inputs[0].shape[0] = -1, JSPARSE_INVALID_ARGUMENT, "negative");
  BROKEN(inputs[1].shape[0] = INT32_MAX, JSPARSE_INVALID_ARGUMENT, "length");
  BROKEN(inputs[1].data = NULL, JSPARSE_INVALID_ARGUMENT, "references");
  BROKEN(inputs[1].data = (char*)references + 1, JSPARSE_INVALID_ARGUMENT, "aligned");
  BROKEN(arguments[1].tensors = NULL, JSPARSE_WRONG_TYPE, "null");
  BROKEN(arguments[1].count = -1, JSPARSE_INVALID_ARGUMENT, "negative");
  BROKEN(output.data = NULL, JSPARSE_INVALID_ARGUMENT, "output");
  BROKEN(output.shape[0] = 2, JSPARSE_INVALID_ARGUMENT, "shape");
  BROKEN(output.dtype = JSPARSE_INT8, JSPARSE_WRONG_TYPE, "int32");
  BROKEN(call.operation = NULL, JSPARSE_INVALID_ARGUMENT, "null");
  BROKEN(call.arguments = NULL, JSPARSE_INVALID_ARGUMENT, "null");
  BROKEN(call.outputs = NULL, JSPARSE_INVALID_ARGUMENT, "null");
  BROKEN(call.argument_count = 1, JSPARSE_WRONG_TYPE, "needs references");
  BROKEN(call.argument_count = 3, JSPARSE_WRONG_TYPE, "takes 2 arguments");
  BROKEN(call.output_count = 0, JSPARSE_INVALID_ARGUMENT, "room");
  BROKEN(call.device = 7, JSPARSE_INVALID_ARGUMENT, "no device");
  BROKEN(call.device = JSPARSE_CUDA, JSPARSE_NO_KERNEL, "python -m jsparse build");
}

// The state counts the blocks that are still allowed.
static void* allocate(void* state, size_t bytes) {
  return (*(int*)state)-- > 0 ? aligned_alloc(64, (bytes + 63) / 64 * 64) : NULL;
}
static void release(void* state, void* block) { (void)state, free(block); }

static void check_failed_allocations(void) {
  int left, allowed = 0;
  jsparse_context context = {NULL, allocate, release, &left};
  for (reset(); left = allowed, jsparse_run(&call, &context); ++allowed)
    REFUSED((left = allowed, jsparse_run(&call, &context)), JSPARSE_OUT_OF_MEMORY, "scratch");
  CHECK(allowed > 0);
  left = allowed, check_it_runs(&context);
  context.release = NULL;
  REFUSED(jsparse_run(&call, &context), JSPARSE_INVALID_ARGUMENT, "release");
}

#define ANY(list) list[rand() % (sizeof(list) / sizeof(*list))]

// Searches at random for calls that each operation accepts, mostly changing the argument that the last failure
// named. Returns whether it found one.
static int infer_at_random(const jsparse_operation* operation) {
  enum { kMostArguments = 24, kMostEach = 5, kTries = 4000 };
  static const int64_t lengths[] = {0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 16, 128, INT32_MAX, INT64_MAX, -1};
  static const double values[] = {0, 0, 1, 1, 1, 2, 3, 4, -1, 0.5, 32768, INT32_MAX, 1e300, NAN};
  static const int32_t counts[] = {0, 1, 1, 1, 1, 2, 3, 4, 5}, ranks[] = {0, 1, 1, 2, 2, 2, 3, 5};
  static const jsparse_dtype dtypes[] = {JSPARSE_FLOAT32, JSPARSE_FLOAT32, JSPARSE_INT32, JSPARSE_INT32,
                                         JSPARSE_INT64,   JSPARSE_FLOAT16, JSPARSE_BOOL,  JSPARSE_FLOAT64};
  jsparse_tensor tensors[kMostArguments][kMostEach] = {0}, outputs[16];
  double numbers[kMostArguments][kMostEach] = {0};
  jsparse_argument given[kMostArguments] = {0};
  int count = 0, accepted = 0, culprit = 0;
  while (jsparse_parameter_at(operation, count)->role != JSPARSE_OUTPUT) ++count;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const int at = rand() % 8 ? culprit : rand() % count;
    given[at] = (jsparse_argument){tensors[at], numbers[at], ANY(counts)};
    for (int i = 0; i < kMostEach; ++i) {
      numbers[at][i] = ANY(values), tensors[at][i].dtype = ANY(dtypes), tensors[at][i].rank = ANY(ranks);
      for (int axis = 0; axis < JSPARSE_MAX_RANK; ++axis) tensors[at][i].shape[axis] = ANY(lengths);
    }
    jsparse_call trial = {operation, rand() % 2, given, count, outputs, 16};
    const jsparse_status status = jsparse_infer(&trial);
    CHECK(status == JSPARSE_OK || status == JSPARSE_WRONG_TYPE || status == JSPARSE_INVALID_ARGUMENT);
    accepted |= !status, culprit = rand() % count;
    size_t longest = 0;
    for (int i = 0; status && i < count; ++i) {
      char word[64];
      const size_t length = snprintf(word, sizeof(word), " %s", jsparse_parameter_at(operation, i)->name);
      if (length > longest && strstr(jsparse_last_error(), word)) culprit = i, longest = length;
    }
  }
  return accepted;
}

int main(void) {
  check_it_runs(NULL);
  check_wrong_calls();
  check_failed_allocations();
  int operations = 0, reached = 0;
  for (const char* name; (name = jsparse_operation_name(operations)); ++operations) {
    const jsparse_operation* operation;
    CHECK(!jsparse_find(name, &operation));
    reached += infer_at_random(operation);
  }
  CHECK(3 * reached > operations);
  check_it_runs(NULL);
  puts("passed");
}
