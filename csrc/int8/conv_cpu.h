// 8-bit convolution on the CPU.
#pragma once

#include "conv/narrow_conv_cpu.h"
#include "int8/rescale.h"

namespace jsparse {

template <class Dot, bool OnlyCodes>
void conv_int8_by(Context& ctx, const PairLists& lists, const Features<int8_t>& x, const Weights& weights,
                  const Rescale& epilogue) {
  narrow_conv<Dot, int8_t>(ctx, lists, x, weights, [epilogue](int64_t row, const int32_t* sums) {
    const Rescale typed = epilogue.typed<OnlyCodes>();
    int c = 0;
    const auto store_runs = [&](auto width) JS_INLINED {
      for (float values[width]; c + width <= typed.channels; c += width) {
        std::copy_n(sums + c, width, values);
        typed.store(row, c, values);
      }
    };
    store_runs(std::integral_constant<int, 32>{}), store_runs(std::integral_constant<int, 8>{});
    store_runs(std::integral_constant<int, 1>{});
  });
}

// `OnlyCodes` needs an epilogue that has_only_codes().
template <bool OnlyCodes>
void conv_int8(Context& ctx, const PairLists& lists, const Features<int8_t>& x, const Weights& weights,
               const Rescale& epilogue) {
#if JS_VNNI
  if (VnniDot::is_available()) return conv_int8_by<VnniDot, OnlyCodes>(ctx, lists, x, weights, epilogue);
#endif
  conv_int8_by<ByteDot, OnlyCodes>(ctx, lists, x, weights, epilogue);
}

}  // namespace jsparse
