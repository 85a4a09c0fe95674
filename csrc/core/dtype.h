// Types that are known only at run time, and the 16-bit floats of both devices.
#pragma once

#include "core/base.h"
#include "include/jsparse.h"

namespace jsparse {

enum class Dtype : jsparse_dtype {
  kNone = JSPARSE_NONE,
  kFloat32 = JSPARSE_FLOAT32,
  kFloat64 = JSPARSE_FLOAT64,
  kFloat16 = JSPARSE_FLOAT16,
  kBfloat16 = JSPARSE_BFLOAT16,
  kBool = JSPARSE_BOOL,
  kInt8 = JSPARSE_INT8,
  kInt16 = JSPARSE_INT16,
  kInt32 = JSPARSE_INT32,
  kInt64 = JSPARSE_INT64,
  kUint8 = JSPARSE_UINT8,
  kUint16 = JSPARSE_UINT16,
  kUint32 = JSPARSE_UINT32,
  kUint64 = JSPARSE_UINT64
};

struct DtypeFacts {
  const char* name;
  int bytes;
};

inline const DtypeFacts& facts_of(Dtype dtype) {
  static constexpr DtypeFacts kFacts[JSPARSE_DTYPE_COUNT] = {
      {"none", 1},  {"float32", 4}, {"float64", 8}, {"float16", 2}, {"bfloat16", 2}, {"bool", 1},   {"int8", 1},
      {"int16", 2}, {"int32", 4},   {"int64", 8},   {"uint8", 1},   {"uint16", 2},   {"uint32", 4}, {"uint64", 8}};
  return kFacts[int(dtype)];
}

// The type in which values are summed. See Wide.
constexpr Dtype wide(Dtype dtype) { return dtype == Dtype::kFloat64 ? dtype : Dtype::kFloat32; }

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class To, class From>
JS_INLINE To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

using float32 = float;
using float64 = double;

#ifdef __CUDACC__
using float16 = __half;
using bfloat16 = __nv_bfloat16;
#else
// The CPU only stores these two. Both round to the nearest value, ties to even, and have no branch, so loops vectorize.
class float16 {
 public:
  float16() = default;

  JS_INLINE explicit float16(float value) {
    const uint32_t all = same_bits<uint32_t>(value), size = all & ~kSign;
    const uint32_t odd = size >> kDropped & 1, normal = (size - kRebias + (1 << (kDropped - 1)) - 1 + odd) >> kDropped;
    // One half is a float32 whose last place is the least float16, so adding it rounds a subnormal.
    const uint32_t subnormal = same_bits<uint32_t>(same_bits<float>(size) + 0.5f) - same_bits<uint32_t>(0.5f);
    const uint32_t finite = size < same_bits<uint32_t>(kLeastNormal) ? subnormal : lesser(normal, kInfinity);
    bits_ = (all & kSign) >> 16 | (value != value ? kNan : finite);
  }

  JS_INLINE operator float() const {
    const uint32_t size = bits_ & ~(kSign >> 16);
    const uint32_t normal = (size << kDropped) + (size < kInfinity ? kRebias : 2 * kRebias);
    const uint32_t subnormal = same_bits<uint32_t>(float(int(size)) * 0x1p-24f);
    return same_bits<float>((uint32_t(bits_) << 16 & kSign) | (size >> kFraction ? normal : subnormal));
  }

 private:
  static constexpr int kFraction = 10, kDropped = 23 - kFraction;
  static constexpr uint32_t kSign = 1u << 31, kRebias = (127 - 15) << 23, kInfinity = 0x7c00, kNan = 0x7fff;
  static constexpr float kLeastNormal = 0x1p-14f;

  uint16_t bits_;
};

class bfloat16 {
 public:
  bfloat16() = default;

  JS_INLINE explicit bfloat16(float value) {
    const uint32_t all = same_bits<uint32_t>(value), odd = all >> 16 & 1;
    bits_ = value != value ? kNan : (all + kBelowHalf + odd) >> 16;
  }

  JS_INLINE operator float() const { return same_bits<float>(uint32_t(bits_) << 16); }

 private:
  static constexpr uint32_t kBelowHalf = 0x7fff, kNan = 0x7fff;

  uint16_t bits_;
};
#endif

// Reads numbers of any type as doubles, for kernels that aren't worth compiling for each.
struct AnyNumbers {
  const void* data;
  Dtype dtype;
  int64_t first = 0;

  JS_INLINE AnyNumbers operator+(int64_t step) const { return {data, dtype, first + step}; }

  JS_INLINE double operator[](int64_t i) const {
    switch (dtype) {
      case Dtype::kFloat32:
        return at<float>(i);
      case Dtype::kFloat64:
        return at<double>(i);
      case Dtype::kFloat16:
        return float(at<float16>(i));
      case Dtype::kBfloat16:
        return float(at<bfloat16>(i));
      case Dtype::kInt8:
        return at<int8_t>(i);
      case Dtype::kInt16:
        return at<int16_t>(i);
      case Dtype::kInt32:
        return at<int32_t>(i);
      case Dtype::kInt64:
        return at<int64_t>(i);
      case Dtype::kUint16:
        return at<uint16_t>(i);
      case Dtype::kUint32:
        return at<uint32_t>(i);
      case Dtype::kUint64:
        return at<uint64_t>(i);
      default:
        return at<uint8_t>(i);
    }
  }

  template <class T>
  JS_INLINE T at(int64_t i) const {
    return static_cast<const T*>(data)[first + i];
  }
};

}  // namespace jsparse
