// The operands of attention on tensor cores, and its two kinds of product.
//
// Each warp keeps some fragments of 16 of the tile's own rows in registers. The other side passes through shared memory
// in blocks of `Others` rows, as swizzled panels of up to 128 bytes of each row. With `Warpgroups`, four warps multiply
// together by `wgmma`, whose layouts in registers are those of core/mma.cuh.
#pragma once

#include "attention/attention.h"
#include "core/stages.cuh"
#include "core/wgmma.cuh"

namespace jsparse {

template <class M, int Size, int Fragments, int Others, bool Warpgroups>
struct TileProducts {
  using T = typename M::T;
  static constexpr int kRowBytes = Size * sizeof(T), kRowChunks = kRowBytes / 16, kBlockBytes = Others * kRowBytes;
  static constexpr int kPanelRowBytes = lesser(kRowBytes, 128), kPanelBytes = Others * kPanelRowBytes;
  static constexpr int kSteps = kRowBytes / 32, kStepRows = 8 * M::kPerWord;  // of one instruction's inner dimension
  static_assert(!Warpgroups || (sizeof(T) == 2 && kPanelRowBytes == 128));

  using Rows = int[Fragments][2];  // of which this thread has a part, or -1
  using Own = uint32_t[Fragments][kSteps][4];
  using Scores = float[Fragments][Others / 8][4];
  using Sums = float[Fragments][Size / 8][4];

  static JS_DEVICE uint32_t place(int row, int chunk) {
    constexpr int kChunks = kPanelRowBytes / 16;
    return chunk / kChunks * kPanelBytes + row * kPanelRowBytes +
           (chunk % kChunks ^ row * kPanelRowBytes / 128 % kChunks) * 16;
  }

  // A head is whole words. Those past its end are zeros.
  static JS_DEVICE void read(Own& own, Heads<const T> from, const Rows& rows, int head) {
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      const int row = rows[i / 2][i % 2];
      const uint32_t* words = reinterpret_cast<const uint32_t*>(from.at(row, head));
      JS_UNROLL
      for (int j = 0; j < 2 * kSteps; ++j) {
        const int word = 4 * j + lane_id() % 4;
        own[i / 2][j / 2][i % 2 + j % 2 * 2] = row >= 0 && word * M::kPerWord < from.head_stride ? words[word] : 0;
      }
    }
  }

  // Stores the first `size` channels of each row, times factor(fragment, half).
  template <class Factor>
  static JS_DEVICE void write(Heads<T> to, const Sums& sums, const Rows& rows, int head, int size, Factor factor) {
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      if (rows[i / 2][i % 2] < 0) continue;
      T* row = to.at(rows[i / 2][i % 2], head);
      const float times = factor(i / 2, i % 2);
      JS_UNROLL
      for (int n = 0; n < Size / 8; ++n) {
        const int c = 8 * n + lane_id() % 4 * 2;
        const Pack<T, 2> pair{{T(sums[i / 2][n][i % 2 * 2] * times), T(sums[i / 2][n][i % 2 * 2 + 1] * times)}};
        if (size % 2 == 0) {
          if (c < size) store<2>(row + c, pair);
        } else {
          if (c < size) row[c] = pair.at[0];
          if (c + 1 < size) row[c + 1] = pair.at[1];
        }
      }
    }
  }

  // scores += own * block^T
  static JS_DEVICE void score(Scores& scores, const Own& own, uint32_t block) {
    if constexpr (Warpgroups) {
      wgmma_batch(reinterpret_cast<float (&)[Fragments * Others / 8][4]>(scores), [&] {
        JS_UNROLL
        for (int i = 0; i < Fragments * kSteps; ++i) {
          const int f = i / kSteps, step = i % kSteps;
          wgmma<T, false>(scores[f], own[f][step],
                          matrix_descriptor<128>(block) + (step / 4 * kPanelBytes + step % 4 * 32) / 16);
        }
      });
    } else {
      const int lane = lane_id();
      JS_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        const uint32_t first = block + place(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
        JS_UNROLL
        for (int n = 0; n < Others / 8; n += 2) {
          uint32_t b[2][2];
          load_matrices<false>(first + n * 8 * kPanelRowBytes, b[0][0], b[0][1], b[1][0], b[1][1]);
          JS_UNROLL
          for (int i = 0; i < 2 * Fragments; ++i) M::tensor(scores[i / 2][n + i % 2], own[i / 2][step], b[i % 2]);
        }
      }
    }
  }

  // sums += weights * block
  static JS_DEVICE void accumulate(Sums& sums, const Scores& weights, uint32_t block) {
    constexpr int kRowSteps = Others / kStepRows;
    uint32_t a[kRowSteps][Fragments][4];
    JS_UNROLL
    for (int i = 0; i < kRowSteps * Fragments; ++i)
      as_operand(a[i / Fragments][i % Fragments], weights[i % Fragments], i / Fragments);
    if constexpr (Warpgroups) {
      wgmma_batch(reinterpret_cast<float (&)[Fragments * Size / 8][4]>(sums), [&] {
        JS_UNROLL
        for (int i = 0; i < Fragments * kRowSteps; ++i) {
          const int f = i / kRowSteps, step = i % kRowSteps;
          wgmma<T, true>(sums[f], a[step][f], matrix_descriptor<128>(block, kPanelBytes) + step * kStepRows * 128 / 16);
        }
      });
    } else {
      JS_UNROLL
      for (int step = 0; step < kRowSteps; ++step) {
        JS_UNROLL
        for (int n = 0; n < Size / 8; n += 2) {
          uint32_t b[2][2];
          load_columns(b, block + step * kStepRows * kPanelRowBytes, n);
          JS_UNROLL
          for (int i = 0; i < 2 * Fragments; ++i) M::tensor(sums[i / 2][n + i % 2], a[step][i / 2], b[i % 2]);
        }
      }
    }
  }

 private:
  // A thread's sums are the columns 2t and 2t + 1. For 16 bits that is how an operand lies too. TF32 wants t and
  // t + 4, so there the block's rows are taken in the order 0, 2, 4, 6, 1, 3, 5, 7.
  static JS_DEVICE void as_operand(uint32_t (&a)[4], const float (&weights)[Others / 8][4], int step) {
    JS_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (M::kTf32)
        a[i] = round_to_tf32(weights[step][i % 2 * 2 + i / 2]);
      else
        a[i] = word_of<T>(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]);
    }
  }

  // The 16 channels from 8n, of one step's rows.
  static JS_DEVICE void load_columns(uint32_t (&b)[2][2], uint32_t rows, int n) {
    const int lane = lane_id();
    if constexpr (M::kTf32) {
      JS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t chunk = place(lane % 4 * 2 + i % 2, 2 * (n + i / 2) + lane / 16);
        b[i / 2][i % 2] = load_shared<1>(rows + chunk + lane / 4 % 4 * 4).at[0];
      }
    } else {
      load_matrices<true>(rows + place(lane % 16, n + lane / 16), b[0][0], b[0][1], b[1][0], b[1][1]);
    }
  }
};

}  // namespace jsparse
