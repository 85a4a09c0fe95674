// The C interface of JSparse, for the CPU and for GPUs. Load an exported model and run it (see jsparse_program), or
// find one operation by name, infer its outputs, and run that:
//
//   const jsparse_operation* op;
//   jsparse_find("take_rows", &op);
//   jsparse_argument arguments[] = {{&x, NULL, 1}, {&rows, NULL, 1}};
//   jsparse_tensor y;
//   jsparse_call call = {op, JSPARSE_CPU, arguments, 2, &y, 1};
//   jsparse_infer(&call);        // gives y its type and shape
//   y.data = aligned_alloc(...);
//   jsparse_run(&call, NULL);
//
// Types, ranks, sizes, attributes, null pointers and alignment are checked. The values inside tensors are not: a table
// of row numbers must come from the operation that makes such tables. Every function may be called from any thread.
#ifndef JSPARSE_H_
#define JSPARSE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define JSPARSE_API __attribute__((visibility("default")))
#define JSPARSE_MAX_RANK 10
#define JSPARSE_ALIGNMENT 16  // of every output, and of the inputs that an operation says so of

// Anything but JSPARSE_OK leaves a message for jsparse_last_error.
typedef int32_t jsparse_status;
enum {
  JSPARSE_OK,
  JSPARSE_NOT_FOUND,         // no operation or file has that name
  JSPARSE_WRONG_TYPE,        // an argument is missing, or of another type
  JSPARSE_INVALID_ARGUMENT,  // a rank, a size, a number or a pointer is wrong
  JSPARSE_NO_KERNEL,         // the kernel isn't built, or can't be loaded
  JSPARSE_OUT_OF_MEMORY,
  JSPARSE_DEVICE_ERROR
};

typedef int32_t jsparse_device;
enum { JSPARSE_CPU, JSPARSE_CUDA };

typedef int32_t jsparse_dtype;
enum {
  JSPARSE_NONE,  // of an output that a call doesn't have
  JSPARSE_FLOAT32,
  JSPARSE_FLOAT64,
  JSPARSE_FLOAT16,
  JSPARSE_BFLOAT16,
  JSPARSE_BOOL,
  JSPARSE_INT8,
  JSPARSE_INT16,
  JSPARSE_INT32,
  JSPARSE_INT64,
  JSPARSE_UINT8,
  JSPARSE_UINT16,
  JSPARSE_UINT32,
  JSPARSE_UINT64,
  JSPARSE_DTYPE_COUNT
};

// A contiguous row-major array in the memory of the call's device. An empty one needs no data.
typedef struct {
  void* data;
  jsparse_dtype dtype;
  int32_t rank;
  int64_t shape[JSPARSE_MAX_RANK];
} jsparse_tensor;

// `count` tensors for an input, or `count` numbers for an attribute. Flags are 0 or 1, and a choice is its position
// among the alternatives. A count of zero leaves out an optional input, or takes an attribute's default.
typedef struct {
  const jsparse_tensor* tensors;
  const double* numbers;
  int32_t count;
} jsparse_argument;

typedef struct jsparse_operation jsparse_operation;

// The arguments are in the order of the operation's parameters. Optional ones at the end may be left out.
typedef struct {
  const jsparse_operation* operation;
  jsparse_device device;
  const jsparse_argument* arguments;
  int32_t argument_count;
  jsparse_tensor* outputs;
  int32_t output_count;
} jsparse_call;

// Where a call runs, and where its scratch memory comes from. `allocate` gives null or a block aligned to 32 bytes.
// An operation releases each before it returns, so on a GPU an allocator must reuse it in the order of the stream.
// Without the two functions, memory comes from aligned_alloc or cudaMallocAsync.
typedef struct {
  void* stream;  // a cudaStream_t
  void* (*allocate)(void* state, size_t bytes);
  void (*release)(void* state, void* block);
  void* state;
} jsparse_context;

typedef int32_t jsparse_role;
enum { JSPARSE_INPUT, JSPARSE_ATTRIBUTE, JSPARSE_OUTPUT };

typedef struct {
  const char* name;
  jsparse_role role;
} jsparse_parameter;

// The message of this thread's last failure.
JSPARSE_API const char* jsparse_last_error(void);

// "float32" and so on, or null for a number that is no type.
JSPARSE_API const char* jsparse_dtype_name(jsparse_dtype dtype);

// The name of each operation in turn, and then null.
JSPARSE_API const char* jsparse_operation_name(int32_t index);

JSPARSE_API jsparse_status jsparse_find(const char* name, const jsparse_operation** operation);

// Each parameter in turn, with the outputs last, and then null.
JSPARSE_API const jsparse_parameter* jsparse_parameter_at(const jsparse_operation* operation, int32_t index);

// Checks the arguments, which need no data yet, and gives each output its type and shape. `output_count` is the room in
// `outputs` before the call, and the number of outputs after it, even if that was too little.
JSPARSE_API jsparse_status jsparse_infer(jsparse_call* call);

// Runs a call whose outputs are as jsparse_infer gives them, and have data. On a GPU it only queues the work.
// `context` may be null.
JSPARSE_API jsparse_status jsparse_run(const jsparse_call* call, const jsparse_context* context);

// Kernels lie in libraries of their own, one for each family of operations and type, which load on first use. They are
// looked for in the folders added here. If there are none for a device, they are looked for beside this library, where
// `python -m jsparse build --output` puts them, in the folder that suits the CPU or the current card.
JSPARSE_API jsparse_status jsparse_add_kernels(jsparse_device device, const char* folder);

// Loads the kernel of a call ahead of running it. If `file` isn't null it gets the name of that kernel's library, found
// or not, which lasts until this thread's next call.
JSPARSE_API jsparse_status jsparse_load_kernel(const jsparse_call* call, const char** file);

// The name of each library in a whole build for a device, and then null. Others are built on demand.
JSPARSE_API const char* jsparse_kernel_file(jsparse_device device, int32_t index);

// Each instruction set that this CPU has kernels for, the best first, and then null: "avx512", "avx2" and "baseline".
// The variable JSPARSE_CPU_LEVEL names the best to use, and then also rules out VNNI and bfloat16 instructions.
JSPARSE_API const char* jsparse_cpu_level(int32_t index);

// A whole network, as `jsparse.export` writes it. Threads may run one at the same time.
typedef struct jsparse_program jsparse_program;

// An input or an output of a program. For an input of your own, fill in `tensor` and leave the rest zero.
typedef struct {
  jsparse_tensor tensor;
  int32_t batch_size;  // of indices. Zero is one more than their last item
  int32_t spend;       // lets the call free an input that has an owner after its last use. Release it all the same
  void* owner;         // of the memory, if the library gave it
} jsparse_value;

// Reads and checks a file, and puts its weights on the device. On a GPU that is the thread's current card.
JSPARSE_API jsparse_status jsparse_load_program(const char* path, jsparse_device device, jsparse_program** program);

// A program without weights, from its JSON.
JSPARSE_API jsparse_status jsparse_parse_program(const char* text, jsparse_device device, jsparse_program** program);

JSPARSE_API void jsparse_free_program(jsparse_program* program);

// Its JSON, which gives each input's type and shape. It lasts as long as the program.
JSPARSE_API const char* jsparse_program_text(const jsparse_program* program);

// The name of each JSPARSE_INPUT or JSPARSE_OUTPUT in turn, and then null.
JSPARSE_API const char* jsparse_program_port(const jsparse_program* program, jsparse_role role, int32_t index);

// Runs a program on inputs of any number of rows and items, whose sites it checks. The outputs' memory comes from the
// context, which may be null, and is yours until jsparse_release. On a GPU the call waits once for each set of sites,
// and the outputs are ready when the stream reaches them. A call that fails gives no output. Part of the work
// runs on other streams, so during a call nothing else may give blocks back to the context's allocator.
JSPARSE_API jsparse_status jsparse_execute(const jsparse_program* program, const jsparse_value* inputs,
                                           int32_t input_count, jsparse_value* outputs, int32_t output_count,
                                           const jsparse_context* context);

// On a GPU, later calls whose inputs have up to `max_rows` rows replay a CUDA graph, and wait once. The graph is sized
// by the largest inputs so far, and has memory of its own. A call that doesn't fit it runs as usual. Zero is no graph.
JSPARSE_API jsparse_status jsparse_set_max_rows(jsparse_program* program, int32_t max_rows);

// How many calls have replayed a graph.
JSPARSE_API int64_t jsparse_replays(const jsparse_program* program);

// Frees what a value owns, and zeroes it. The stream and the allocator that it was made with must still be there.
JSPARSE_API void jsparse_release(jsparse_value* value);

// Copies from the host to a new value on a device, and back, for applications that don't use CUDA themselves. Reading
// waits for the stream.
JSPARSE_API jsparse_status jsparse_make_value(const jsparse_tensor* host, jsparse_device device, jsparse_value* value,
                                              const jsparse_context* context);
JSPARSE_API jsparse_status jsparse_read_value(const jsparse_value* value, jsparse_device device, void* host,
                                              const jsparse_context* context);

// Programs call the provider with each file of kernels that can't be loaded, and try again if it returns nonzero.
// Python's builds the file. There is none at first.
typedef int32_t (*jsparse_kernel_provider)(jsparse_device device, const char* file);
JSPARSE_API void jsparse_provide_kernels(jsparse_kernel_provider provider);

#ifdef __cplusplus
}
#endif

#endif  // JSPARSE_H_
