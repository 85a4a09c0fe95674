// Damages an exported model's file and its Program at random, and loads and runs what comes of it. Each try must end in
// a status. test_runtime.py builds this with the executor's source under the sanitizers.
//
//   fuzz MODEL SCRATCH_FILE TRIES SEED
#include <sys/mman.h>

#include <cstdio>
#include <iterator>
#include <random>

#include "program/interface.cpp"

namespace {

using namespace jsparse::program;

std::mt19937 generator;

size_t below(size_t limit) { return generator() % limit; }

std::string with_bytes_changed(std::string bytes, size_t header) {
  const size_t at = below(2) ? below(header) : below(bytes.size());
  switch (below(4)) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.erase(at, 1 + below(8));
    case 2:
      return bytes.insert(at, bytes.substr(below(header), 1 + below(20)));
    default:
      return bytes[at] ^= 1 << below(8), bytes;
  }
}

// Changes one number or one name, so that the JSON stays whole and the steps are reached.
std::string with_token_changed(std::string text) {
  static const char* const kNumbers[] = {"0",     "-1",         "1",           "2",     "3",   "0.5",
                                         "32768", "2147483647", "-2147483648", "1e300", "null"};
  const auto token = [&](const char* letters) {
    const size_t inside = std::min(text.find_first_of(letters, below(text.size())), text.find_last_of(letters));
    const size_t begin = text.find_last_not_of(letters, inside) + 1;
    return std::pair(begin, text.find_first_not_of(letters, begin) - begin);
  };
  const char* letters = below(4) ? "0123456789" : "abcdefghijklmnopqrstuvwxyz_";
  const auto [begin, length] = token(letters);
  const auto [other, other_length] = token(letters);
  const bool extreme = letters[0] == '0' && below(2);
  return text.replace(begin, length, extreme ? kNumbers[below(std::size(kNumbers))] : text.substr(other, other_length));
}

// Each block ends at a page that can't be touched, since the kernels are built without the sanitizers.
struct GuardedMemory {
  static constexpr size_t kMostBytes = 1 << 22, kPage = 4096, kAlignment = 32;
  std::map<void*, std::pair<char*, size_t>> blocks;

  static void* allocate(void* state, size_t bytes) {
    if (bytes > kMostBytes) return nullptr;
    const size_t usable = jsparse::round_up(bytes, kPage);
    char* pages = static_cast<char*>(mmap(nullptr, usable + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + kPage, usable, PROT_READ | PROT_WRITE);
    void* block = pages + kPage + usable - jsparse::round_up(bytes, kAlignment);
    static_cast<GuardedMemory*>(state)->blocks[block] = {pages, usable + 2 * kPage};
    return block;
  }

  static void release(void* state, void* block) {
    const auto found = static_cast<GuardedMemory*>(state)->blocks.extract(block);
    munmap(found.mapped().first, found.mapped().second);
  }
};

// Whether it ran to the end, in guarded memory or else in the library's own.
bool runs(const jsparse_program* program, bool guarded = true) {
  constexpr int kRows = 40;
  float values[kRows][4];
  int32_t indices[kRows][4];
  for (int row = 0; row < kRows; ++row)
    for (int c = 0; c < 4; ++c)
      values[row][c] = std::sin(row * 4 + c), indices[row][c] = row >> (c ? 2 * c - 1 : 0) & (c ? 3 : 1);
  const jsparse_value inputs[] = {{{values, JSPARSE_FLOAT32, 2, {kRows, 4}}},
                                  {{indices, JSPARSE_INT32, 2, {kRows, 4}}}};
  std::vector<jsparse_value> outputs(program->program.outputs.size());
  GuardedMemory memory;
  const jsparse_context context{nullptr, GuardedMemory::allocate, GuardedMemory::release, &memory};
  const jsparse_status status =
      ::jsparse_execute(program, inputs, 2, outputs.data(), outputs.size(), guarded ? &context : nullptr);
  for (jsparse_value& output : outputs) ::jsparse_release(&output);
  if (!memory.blocks.empty()) std::puts("a run kept memory"), std::abort();
  return status == JSPARSE_OK;
}

}  // namespace

int main(int, char** argv) {
  generator.seed(std::atoi(argv[4]));
  std::ifstream file(argv[1], std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  jsparse_program* whole;
  if (::jsparse_load_program(argv[1], JSPARSE_CPU, &whole) || !runs(whole) || !runs(whole, false) ||
      !runs(whole, false))
    return std::puts(jsparse::last_error.message), 1;

  int loaded = 0, parsed = 0, ran = 0;
  for (int tries = std::atoi(argv[3]); tries--;) {
    std::ofstream(argv[2], std::ios::binary) << with_bytes_changed(bytes, bytes.rfind("data_offsets"));
    jsparse_program* damaged;
    if (!::jsparse_load_program(argv[2], JSPARSE_CPU, &damaged)) {
      if (damaged->text != whole->text) return std::puts("a changed Program was loaded"), 1;
      ++loaded, ::jsparse_free_program(damaged);
    }

    // A file can be made to pass its checksum, so the Program must be safe without it.
    std::string text = whole->text;
    for (size_t changes = 1 + below(2); changes--;) text = with_token_changed(text);
    jsparse::catching(jsparse::last_error, [&] {
      jsparse_program changed{text, JSPARSE_CPU};
      changed.weights = whole->weights;
      ++parsed, ran += runs(&changed);
    });
  }
  ::jsparse_free_program(whole);
  std::printf("%d files loaded, %d Programs parsed, %d ran\n", loaded, parsed, ran);
}
