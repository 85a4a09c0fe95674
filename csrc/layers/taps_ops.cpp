// Moving values between rows and channels. See layers/taps.h.
#include "layers/taps.h"
#include "registry/common.h"

namespace jsparse {

template <bool Gathers>
struct MoveTaps : Definition {
  static constexpr int kMostColumns = 1 << 24;
  Size sources, columns = kChannelCount;
  Tensor x = input("x", kFloats, {sources, columns});
  TableInputs table{*this};
  NumberList parts = integers("parts", {0, table.taps - 1.0}, table.taps);
  Output y = output("y");

  int channels() const { return Gathers ? columns : columns / table.taps; }

  Unit infer() {
    require(table.taps <= kMostParts && columns <= kMostColumns, "up to 16 taps, and 2^24 channels");
    require(Gathers || columns % table.taps == 0, "a part of the channels for each tap");
    int seen = 0;
    for (int tap = 0; tap < table.taps; ++tap) seen |= 1 << int(parts[tap]);
    require(seen == (1 << table.taps) - 1, "each part once");
    return y.make(x.dtype(), {table.targets, channels() * (Gathers ? int(table.taps) : 1)}), Unit();
  }

  void run(Context& ctx) {
    const int bytes = facts_of(x.dtype()).bytes, units = channels() * (bytes / 2);
    const uint16_t* from = x.data<uint16_t>();
    with_packs<uint16_t>(units, {from, y.data()}, [&](auto width) {
      constexpr int V = decltype(width)::value;
      (Gathers ? gather_taps<V, uint16_t> : scatter_taps<V, uint16_t>)(ctx, table, parts.array<kMostParts>(), from,
                                                                       units, y.data<uint16_t>());
    });
  }
};

struct GatherTapsOp : MoveTaps<true> {
  static constexpr const char* kName = "gather_taps";
};

struct ScatterTapsOp : MoveTaps<false> {
  static constexpr const char* kName = "scatter_taps";
};

JS_OPERATIONS(one_unit, GatherTapsOp, ScatterTapsOp)

}  // namespace jsparse
