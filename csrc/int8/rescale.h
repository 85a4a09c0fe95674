// The epilogue of every 8-bit operation. In float32, with each line rounded once, to the nearest and ties to even:
//
//   v = value * scale[c] + shift[c]
//   v = residual * residual_scale[c] + v
//   v = v < 0 ? v * slope : v
//   y = v, or in int8 the nearest whole number within ±127. NaN becomes 0 there.
//
// Nothing is left to the compiler or the hardware, so every device gives the same bits.
#pragma once

#include "core/spans.h"

namespace jsparse {

constexpr float kInt8Limit = 127;

// As `load`. The CPU's compiler would copy a wide Pack through the stack, in pieces that stall the loads after them.
template <int V, class T>
JS_DEVICE decltype(auto) lanes_at(const T* from) {
#ifdef __CUDACC__
  return load<V>(from);
#else
  return *reinterpret_cast<const Pack<T, V>*>(from);
#endif
}

// Values of int8, or of a float of up to 32 bits.
struct CodesOrFloats {
  void* data = nullptr;
  Dtype dtype = Dtype::kInt8;

  template <int V>
  JS_DEVICE void read(int64_t at, float (&values)[V]) const {
    if (dtype == Dtype::kInt8) return read_as<int8_t>(at, values);
    if (dtype == Dtype::kFloat32) return read_as<float>(at, values);
    dtype == Dtype::kFloat16 ? read_as<float16>(at, values) : read_as<bfloat16>(at, values);
  }

  template <int V>
  JS_DEVICE void write(int64_t at, const float (&values)[V]) const {
    if (dtype == Dtype::kInt8) return write_as<int8_t>(at, values);
    if (dtype == Dtype::kFloat32) return write_as<float>(at, values);
    dtype == Dtype::kFloat16 ? write_as<float16>(at, values) : write_as<bfloat16>(at, values);
  }

 private:
  static JS_DEVICE int8_t nearest_code(float value) {
#ifdef __CUDACC__
    return __float2int_rn(lesser(greater(value, -kInt8Limit), kInt8Limit));  // which gives 0 for NaN
#else
    // From 1.5 * 2^23 on, a float's bits count in ones. They also grow with it, so that integers can do the clamping.
    constexpr float kOffset = 0x1.8p23f;
    const int zero = same_bits<int>(kOffset), bits = same_bits<int>(std::rint(value) + kOffset);
    return value == value ? std::clamp<int>(bits, zero - int(kInt8Limit), zero + int(kInt8Limit)) - zero : 0;
#endif
  }

  template <class T, int V>
  JS_DEVICE void read_as(int64_t at, float (&values)[V]) const {
    const Pack<T, V>& pack = lanes_at<V>(static_cast<const T*>(data) + at);
    JS_LANES
    for (int e = 0; e < V; ++e) values[e] = pack.wide(e);
  }

  template <class T, int V>
  JS_DEVICE void write_as(int64_t at, const float (&values)[V]) const {
    Pack<T, V>& stored = *reinterpret_cast<Pack<T, V>*>(static_cast<T*>(data) + at);
#ifdef __CUDACC__
    Pack<T, V> pack;
#else
    Pack<T, V>& pack = stored;
#endif
    JS_LANES
    for (int e = 0; e < V; ++e)
      if constexpr (std::is_integral_v<T>)
        pack.at[e] = nearest_code(values[e]);
      else
        pack.at[e] = T(values[e]);
    stored = pack;
  }
};

struct Rescale {
  const float* factors;  // [3][channels]: scale, shift and residual_scale
  CodesOrFloats residual, y;
  int channels;
  float slope;

  // Finishes and stores the V channels of a row from c on.
  template <int V>
  JS_DEVICE void store(int64_t row, int c, float (&values)[V]) const {
    const Pack<float, V>&scale = lanes_at<V>(factors + c), &shift = lanes_at<V>(factors + channels + c);
    JS_LANES
    for (int e = 0; e < V; ++e) values[e] = fmaf(values[e], scale.at[e], shift.at[e]);
    if (residual.data) {
      const Pack<float, V>& residual_scale = lanes_at<V>(factors + int64_t(2) * channels + c);
      float added[V];
      residual.read(row * channels + c, added);
      JS_LANES
      for (int e = 0; e < V; ++e) values[e] = fmaf(added[e], residual_scale.at[e], values[e]);
    }
    if (slope == 0) {
      JS_LANES
      for (int e = 0; e < V; ++e) values[e] = activate(values[e], 0.f);
    } else if (slope != 1) {
      JS_LANES
      for (int e = 0; e < V; ++e) values[e] = activate(values[e], slope);
    }
    y.write(row * channels + c, values);
  }

  // Whether it lies between 8-bit layers. Kernels for that case take it `typed`: with constants for its types, they
  // have no branches on them, which on a GPU would cost registers.
  bool has_only_codes() const { return y.dtype == Dtype::kInt8 && residual.dtype == Dtype::kInt8; }

  template <bool OnlyCodes>
  JS_DEVICE Rescale typed() const {
    return OnlyCodes ? Rescale{factors, {residual.data}, {y.data}, channels, slope} : *this;
  }

  // f(V as a constant), for the widest V that these arrays and `x` allow.
  template <class F>
  void with_packs(const void* x, F f) const {
    jsparse::with_packs<int8_t>(channels, {x, factors, residual.data, y.data}, f);
  }
};

template <int V>
void rescale_packs(Context& ctx, int64_t rows, CodesOrFloats x, Rescale epilogue) {
  for_each_pack<V>(
      ctx, rows, epilogue.channels, JS_LAMBDA(int64_t row, int c) {
        float values[V];
        x.read(row * epilogue.channels + c, values);
        epilogue.store(row, c, values);
      });
}

// The epilogue alone. It rounds floats to 8 bits and back, and is the sum, the norm and the activation of 8-bit values.
inline void rescale(Context& ctx, int64_t rows, CodesOrFloats x, const Rescale& epilogue) {
  epilogue.with_packs(x.data, [&](auto v) { rescale_packs<decltype(v)::value>(ctx, rows, x, epilogue); });
}

}  // namespace jsparse
