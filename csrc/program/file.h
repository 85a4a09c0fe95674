// An exported model: a safetensors file with its Program, and a checksum of all else, in the metadata.
//
// All that the header says is held against the file's size before any weight is read.
#pragma once

#include <cerrno>
#include <fstream>
#include <map>

#include "program/program.h"

namespace jsparse::program {

// Continues the CRC-32 of zlib.
inline uint32_t crc32(uint32_t crc, std::string_view bytes) {
  constexpr uint32_t kPolynomial = 0xedb88320;
  constexpr int kWays = 8;
  // table[w][b] is what byte b adds when w more bytes follow it, so that eight bytes take one step.
  static const auto table = [] {
    Array<Array<uint32_t, 256>, kWays> made{};
    for (uint32_t byte = 0; byte < 256; ++byte)
      for (uint32_t way = 0, value = byte; way < kWays; made[way++][byte] = value)
        for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? kPolynomial : 0);
    return made;
  }();
  crc = ~crc;
  size_t at = 0;
  for (uint64_t word; at + kWays <= bytes.size(); at += kWays) {
    std::memcpy(&word, &bytes[at], kWays);
    word ^= crc, crc = 0;
#pragma GCC unroll 8
    for (int way = 0; way < kWays; ++way) crc ^= table[kWays - 1 - way][word >> 8 * way & 255];
  }
  for (; at < bytes.size(); ++at) crc = crc >> 8 ^ table[0][(crc ^ bytes[at]) & 255];
  return ~crc;
}

class ModelFile {
 public:
  explicit ModelFile(const char* path) : file_(path, std::ios::binary) {
    if (!file_) fail(JSPARSE_NOT_FOUND, "%s", std::strerror(errno));
    uint64_t header_bytes = 0;
    file_.read(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
    if (file_.peek() != '{' || header_bytes > kMostHeaderBytes) JS_REFUSE("it is no exported model");
    start_ = sizeof(header_bytes) + header_bytes;
    data_bytes_ = int64_t(file_.seekg(0, std::ios::end).tellg()) - start_;
    if (data_bytes_ < 0) JS_REFUSE("it is cut short");
    header_ = JsonReader::read(read(sizeof(header_bytes), header_bytes));
    if (!header_["__metadata__"] || !header_["__metadata__"]["jsparse.program"])
      JS_REFUSE("it has weights but no Program: write it with jsparse.export");
  }

  const std::string& text() const { return header_["__metadata__"]["jsparse.program"].text("the Program"); }

  // The checksum covers the Program's text, and then each weight's type, shape and bytes.
  Buffers weights(const Program& program, const Device& device) {
    std::map<std::string_view, const Json*> entries;
    for (const Json& entry : header_.inside) entries[entry.key] = &entry;
    std::vector<Stored> stored;
    int64_t total = 0;
    for (const std::string& name : program.weights) {
      if (!entries.count(name)) JS_REFUSE("it lacks the weight %s", name.c_str());
      total += stored.emplace_back(locate(*entries[name])).layout.bytes();
      if (total > data_bytes_) JS_REFUSE("it is cut short");
    }
    if (total != data_bytes_) JS_REFUSE("it has %lld bytes that are no weight's", (long long)(data_bytes_ - total));
    Buffers loaded;
    uint32_t checksum = crc32(0, text());
    for (const auto& [layout, begin] : stored) {
      const std::string bytes = read(start_ + begin, layout.bytes());
      const std::string label = jsparse_dtype_name(layout.dtype) + listed({layout.shape, layout.shape + layout.rank});
      checksum = crc32(crc32(checksum, label), bytes);
      device.upload(loaded.emplace_back(allocated(device, layout)).data, bytes.data(), bytes.size());
    }
    if (std::to_string(checksum) != header_["__metadata__"]["jsparse.crc32"].text("the checksum"))
      JS_REFUSE("it is damaged: its checksum is wrong");
    return device.wait(), loaded;
  }

 private:
  static constexpr uint64_t kMostHeaderBytes = 1 << 22;  // for some 15,000 layers

  struct Stored {
    Buffer layout;
    int64_t begin;
  };

  std::string read(int64_t at, size_t count) {
    std::string bytes(count, '\0');
    if (!file_.seekg(at).read(bytes.data(), count)) JS_REFUSE("it is cut short");
    return bytes;
  }

  Stored locate(const Json& entry) const {
    constexpr std::pair<const char*, jsparse_dtype> kTypes[] = {{"F32", JSPARSE_FLOAT32},
                                                                {"F64", JSPARSE_FLOAT64},
                                                                {"F16", JSPARSE_FLOAT16},
                                                                {"BF16", JSPARSE_BFLOAT16},
                                                                {"I8", JSPARSE_INT8}};
    constexpr int64_t kMostBytes = int64_t(1) << 48;
    const char* name = entry.key.c_str();
    Buffer layout;
    for (const auto& [code, dtype] : kTypes)
      if (entry["dtype"].text("a weight's type") == code) layout.dtype = dtype;
    const std::vector<Json>&shape = entry["shape"].list("a weight's shape"),
          &range = entry["data_offsets"].list("a weight's place");
    if (!layout.dtype || shape.size() > JSPARSE_MAX_RANK || range.size() != 2)
      JS_REFUSE("the weight %s is no array of floats or of int8", name);
    int64_t bound = 1;
    for (const Json& length : shape) {
      layout.shape[layout.rank] = length.integer("an axis of a weight", 0, kMostBytes / bound);
      bound *= greater<int64_t>(layout.shape[layout.rank++], 1);
    }
    const int64_t begin = range[0].integer("an offset", 0, kMostBytes),
                  end = range[1].integer("an offset", 0, kMostBytes);
    if (end - begin != int64_t(layout.bytes())) JS_REFUSE("the weight %s has the wrong size for its shape", name);
    if (end > data_bytes_) JS_REFUSE("it is cut short");
    return {layout, begin};
  }

  std::ifstream file_;
  int64_t start_ = 0, data_bytes_ = 0;
  Json header_;
};

}  // namespace jsparse::program
