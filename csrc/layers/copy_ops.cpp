// Operations that only move values: casts, and joining and splitting channels.
#include "core/columns.h"
#include "core/elementwise.h"
#include "registry/definition.h"

namespace jsparse {

struct Unchanged {
  template <class A>
  JS_INLINE A operator()(A value, A) const {
    return value;
  }
};

// Rounds to the nearest value.
struct CastOp : Definition {
  static constexpr const char* kName = "cast";
  Tensor x = input("x", kFloats);
  Dtype to = dtype("dtype", kFloats);
  Output y = output("y");

  Unit infer() { return y.make_like(x, to), Unit(); }

  template <class F>
  static void with_float(Dtype dtype, F f) {
    with_type<float, double, float16, bfloat16>(dtype, {kFloat32, kFloat64, kFloat16, kBfloat16}, f);
  }

  void run(Context& ctx) {
    with_float(x.dtype(), [&](auto from) {
      with_float(to, [&](auto into) {
        map_elements(ctx, x.numel(), y.data<typename decltype(into)::Type>(), Unchanged{},
                     x.data<typename decltype(from)::Type>());
      });
    });
  }
};

template <class T, class List>
std::vector<Part<T>> parts_of(const List& list) {
  std::vector<Part<T>> parts;
  for (int i = 0; i < list.size; ++i) parts.push_back({list[i].template data<T>(), int(list[i][1])});
  return parts;
}

// [N, C1 + C2 + ...] from [N, C1], [N, C2], ...
struct JoinOp : Definition {
  static constexpr const char* kName = "join";
  Tensors parts = inputs("parts", kAnyDtype);
  Output whole = output("whole");

  Unit infer() {
    require(parts.size, "at least one part");
    Size rows;
    int64_t channels = 0;
    for (int i = 0; i < parts.size; ++i) {
      Size width;
      expect("each part", parts[i], parts[0].dtype(), {rows, width});
      channels += width;
    }
    require(channels <= INT32_MAX, "up to 2^31 - 1 channels in all");
    return whole.make(parts[0].dtype(), {rows, channels}), Unit();
  }

  void run(Context& ctx) {
    with_bits(whole.dtype(), [&](auto tag) {
      using T = typename decltype(tag)::Type;
      join_columns(ctx, parts_of<T>(parts), whole.data<T>(), whole[0], whole[1]);
    });
  }
};

struct SplitOp : Definition {
  static constexpr const char* kName = "split";
  Size rows, channels;
  Tensor whole = input("whole", kAnyDtype, {rows, channels});
  NumberList widths = integers("widths", kCount, -1);
  Outputs parts = outputs("parts", widths.size);

  Unit infer() {
    int64_t total = 0;
    for (int i = 0; i < widths.size; ++i) parts[i].make(whole.dtype(), {rows, int64_t(widths[i])}), total += widths[i];
    require(widths.size && total == channels, "widths that sum to the channels");
    return {};
  }

  void run(Context& ctx) {
    with_bits(whole.dtype(), [&](auto tag) {
      using T = typename decltype(tag)::Type;
      split_columns(ctx, whole.data<const T>(), rows, channels, parts_of<T>(parts));
    });
  }
};

JS_OPERATIONS(one_unit, CastOp, JoinOp, SplitOp)

}  // namespace jsparse
