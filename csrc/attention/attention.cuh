// Attention on the GPU. This file chooses the kernels; benchmarks/attention_kernels.cu times the candidates.
#pragma once

#include "attention/attention_tensor.cuh"

namespace jsparse {

template <class M, int Size>
constexpr bool kOnTensorCores = M::kTensor && JSPARSE_SM >= 80 && Size <= 128;

// The array itself if the tensor-core kernels can read it, and otherwise a copy.
template <class M, class T>
Heads<const T> as_operand(Context& ctx, const Attention<T>& job, Heads<const T> from, int rows, bool rounded) {
  constexpr int V = 16 / sizeof(T);
  const int size = job.size, chunks = ceil_div(size, V), heads = job.heads;
  if (!rounded && size % V == 0 && is_aligned(from.data)) return from;
  T* copy = ctx.scratch<T>(int64_t(rows) * heads * chunks * V);
  for_each(
      ctx, int64_t(rows) * heads * chunks, JS_LAMBDA(int64_t i) {
        const int64_t row = i / (heads * chunks);
        const int within = i - row * (heads * chunks), first = within % chunks * V;
        const T* head = from.at(row, within / chunks);
        Pack<T, V> chunk;
        JS_UNROLL
        for (int e = 0; e < V; ++e) {
          chunk.at[e] = first + e < size ? head[first + e] : T(0);
          if (M::kTf32 && rounded) chunk.at[e] = T(__uint_as_float(round_to_tf32(chunk.at[e])));
        }
        store<V>(copy + i * V, chunk);
      });
  return {copy, int64_t(heads) * chunks * V, chunks * V};
}

// Tensor cores would truncate float32. Rounding it once, here, also gives every pass the same scores.
template <class M, class T>
TensorAttentionJob<T> make_attention_job(Context& ctx, const Attention<T>& given, bool backward) {
  TensorAttentionJob<T> job{given};
  const int queries = job.queries.rows, keys = job.keys.rows;
  job.q = as_operand<M>(ctx, given, given.q, queries, M::kTf32);
  job.k = as_operand<M>(ctx, given, given.k, keys, M::kTf32);
  job.v = as_operand<M>(ctx, given, given.v, keys, M::kTf32);
  if (!backward) return job;
  job.dy = as_operand<M>(ctx, given, given.dy, queries, M::kTf32);
  job.padded_y = as_operand<M, T>(ctx, given, {job.y.data, job.y.row_stride, job.y.head_stride}, queries, false);
  job.statistics = ctx.scratch<QueryStatistics>(int64_t(queries) * job.heads);
  return job;
}

// A shape is the warps, their fragments, the rows of a block, the stages and the resident blocks.
template <class M, int Size, Pass P, class T>
void run_pass(Context& ctx, const TensorAttentionJob<T>& job) {
  constexpr int kBytes = Size * sizeof(T);
  constexpr bool kForward = P == Pass::kForward;
  if constexpr (JSPARSE_SM >= 90 && sizeof(T) == 2 && Size >= 64) {
    if constexpr (Size == 64 && kForward)
      TensorAttention<M, Size, P, 4, 1, 64, 3, 4, true>::run(ctx, job);
    else if constexpr (Size == 64 && P == Pass::kKeysAndValues)
      TensorAttention<M, Size, P, 4, 1, 32, 3, 3, true>::run(ctx, job);
    else
      TensorAttention<M, Size, P, 4, 1, 64, 3, 2, true>::run(ctx, job);
  } else if constexpr (kBytes == 32) {
    TensorAttention<M, Size, P, 4, 2, kForward ? 64 : 32, 3, P == Pass::kQueries ? 3 : 4>::run(ctx, job);
  } else if constexpr (kBytes == 64) {
    TensorAttention<M, Size, P, 4, 2, kForward ? 64 : 32, 3, 3>::run(ctx, job);
  } else if constexpr (kBytes == 128) {
    TensorAttention<M, Size, P, 4, kForward ? 2 : 1, 64, 3, 2>::run(ctx, job);
  } else {
    TensorAttention<M, Size, P, 8, 1, kForward && kBytes == 256 ? 64 : 32, 2, 1>::run(ctx, job);
  }
}

// Fills y and log_sum_exp, for heads of up to `Size`. A query that has no keys gets zeros. `Exact` rules out TF32.
template <int Size, bool Exact, class T>
void attend(Context& ctx, const Attention<T>& job) {
  using M = Mma<T, Exact>;
  if constexpr (kOnTensorCores<M, Size>)
    run_pass<M, Size, Pass::kForward>(ctx, make_attention_job<M>(ctx, job, false));
  else
    PlainAttention<T, Size>::forward(ctx, job);
}

// Fills dq, dk and dv.
template <int Size, bool Exact, class T>
void attention_grad(Context& ctx, const Attention<T>& given) {
  using M = Mma<T, Exact>;
  if constexpr (kOnTensorCores<M, Size>) {
    const TensorAttentionJob<T> job = make_attention_job<M>(ctx, given, true);
    run_pass<M, Size, Pass::kQueries>(ctx, job);
    if constexpr (Size < 128)
      run_pass<M, Size, Pass::kKeysAndValues>(ctx, job);
    else
      run_pass<M, Size, Pass::kKeys>(ctx, job), run_pass<M, Size, Pass::kValues>(ctx, job);
  } else {
    PlainAttention<T, Size>::backward(ctx, given);
  }
}

}  // namespace jsparse
