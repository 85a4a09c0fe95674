// Pooling 8-bit values, in int32. A mean is that sum times the float32 nearest to 1 / count. No inputs give zero.
#pragma once

#include "core/table.h"
#include "int8/rescale.h"
#include "layers/global_pool.h"

namespace jsparse {

JS_DEVICE float exact_reciprocal(float value) {
#ifdef __CUDACC__
  return __frcp_rn(value);  // fast maths would approximate a division
#else
  return 1 / value;
#endif
}

template <int V>
void pool_int8_packs(Context& ctx, Table table, Pooling kind, const int8_t* x, Rescale epilogue) {
  for_each_window<V>(
      ctx, table, epilogue.channels, JS_LAMBDA(int64_t row, int c, const TapWindow& window) {
        int results[V] = {}, count = 0;
        window.each([&](int64_t source) { return load<V>(x + source * epilogue.channels + c); },
                    [&](int, const Pack<int8_t, V>& codes) {
                      const bool adds = kind != Pooling::kMax || !count;
                      JS_LANES
                      for (int e = 0; e < V; ++e)
                        results[e] = adds ? results[e] + codes.at[e] : greater<int>(results[e], codes.at[e]);
                      ++count;
                    });
        const float share = kind == Pooling::kMean ? exact_reciprocal(greater(count, 1)) : 1;
        float values[V];
        JS_LANES
        for (int e = 0; e < V; ++e) values[e] = results[e] * share;
        epilogue.store(row, c, values);
      });
}

// `kind` is the sum, the mean or the maximum.
inline void pool_int8(Context& ctx, const Table& table, Pooling kind, const int8_t* x, const Rescale& epilogue) {
  epilogue.with_packs(x, [&](auto v) { pool_int8_packs<decltype(v)::value>(ctx, table, kind, x, epilogue); });
}

}  // namespace jsparse
