// FlashAttention (Dao, 2023), with the scores in registers. A block owns some queries of one head and streams
// the keys, or the reverse. The gradient takes two kernels, one for dQ and one for dK and dV, so that nothing
// is added atomically. Before this text come attention_stream.cuh, and FORWARD, QUERY_GRAD or KEY_GRAD to say
// which to compile.

// Turns dP, the gradient of the weights, into dS, that of the scores.
template <class Mean>
__device__ __forceinline__ void softmax_backward(Scores& grads, const Scores& weights, Mean mean_of) {
  const Real* weight = &weights.values[0][0][0];
  grads.each([&](Real& x, int own_row, int column) { x = *weight++ * (x - mean_of(own_row, column)); });
}

// Under a causal mask the blocks differ in length, and the longest must start first. They do so within a
// section of heads whose streamed rows fit in L2.
struct BlockOrder {
  __device__ BlockOrder(const Problem& p, int heads, int rows) : count((rows + block_rows - 1) / block_rows) {
    const int first = blockIdx.x / (p.section * count) * p.section;
    const int in_section = blockIdx.x - first * count;
    const int section = min(p.section, p.samples * heads - first);
    rank = in_section / section;
    sample = (first + in_section % section) / heads;
    head = (first + in_section % section) % heads;
  }

  int count, rank, sample, head;
};

// The queries of a block, of which the last ones see the most keys.
struct QueryBlock {
  __device__ explicit QueryBlock(const Problem& p) : QueryBlock(p, BlockOrder(p, p.heads, p.queries)) {}
  __device__ QueryBlock(const Problem& p, const BlockOrder& order)
      : head{p, order.sample, order.head}, first((order.count - 1 - order.rank) * block_rows) {}

  template <class LoadOwn>
  __device__ __forceinline__ auto stream_keys(LoadOwn load_own) const {
    const int end = min(head.p.keys, first + block_rows + head.p.diagonal);
    return Stream((end + step_rows - 1) / step_rows, load_own,
                  [this](const Copies& copies, int step, int stage) {
                    const Pair<step_rows> pair(stage_memory(stage));
                    copies.rows<step_rows>(pair.as_keys, Array::key, head, step * step_rows);
                    copies.rows<step_rows>(pair.as_values, Array::value, head, step * step_rows);
                  });
  }
  __device__ ScoreTile<false> tile(int step) const { return {head, first + offset, step * step_rows}; }

  Head head;
  int first;
  int offset = warp_offset();
};

#if defined(FORWARD)

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  kiln::wait_for_kernel_ahead();
  const QueryBlock block(p);
  const Real scale = p.scale;
  const KeyTile queries = Pair<block_rows>(stage_memory(stages)).as_keys;
  auto stream = block.stream_keys(
      [&](const Copies& copies) { copies.rows<block_rows>(queries, Array::query, block.head, block.first); });

  Accumulators<ValueTile::width> result;
  Real row_maxes[2 * m_tiles];
  Real row_sums[2 * m_tiles] = {};
  UNROLL for (Real& row_max : row_maxes) row_max = minus_infinity();
  const auto finite = [](Real row_max) { return row_max == minus_infinity() ? 0 : row_max; };

  for (; !stream.is_done(); stream.advance()) {
    const ScoreTile<false> tile = block.tile(stream.step);
    stream.wait();
    if (!tile.is_visible) {
      stream.refill();
      continue;
    }
    const Pair<step_rows> streamed(stage_memory(stream.stage()));
    Scores scores;
    matmul_qk(scores, queries.from(first_mma_row(block.offset)), streamed.as_keys);
    stream.refill();
    const unsigned short* const kept = tile.draw_dropout();
    wait_for(scores);
    tile.scale_and_mask(scores);
    Real tile_maxes[2 * m_tiles];
    UNROLL for (Real& tile_max : tile_maxes) tile_max = minus_infinity();
    scores.each([&](Real& x, int row, int) { tile_maxes[row] = fmax(tile_maxes[row], x); });
    Shift shifts[2 * m_tiles];
    Real rescales[2 * m_tiles];
    UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
      const Real tile_max = quad_reduce(tile_maxes[row], [](Real a, Real b) { return fmax(a, b); });
      const Real row_max = fmax(row_maxes[row], folds_scale ? tile_max * scale : tile_max);
      shifts[row] = Shift::of(finite(row_max), 0);
      rescales[row] = exp_minus(row_maxes[row] - finite(row_max), Real(0));
      row_sums[row] *= rescales[row];
      row_maxes[row] = row_max;
    }
    scores.each([&](Real& x, int row, int) { row_sums[row] += x = shifts[row].weight(x, scale); });
    result.each([&](Real& x, int row, int) { x *= rescales[row]; });
    tile.apply_dropout(scores, kept);
    matmul_pv(result, scores, streamed.as_values);
    wait_for(result);
  }

  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    Real total = quad_sum(row_sums[row]);
    if (total == 0) total = 1;
    row_sums[row] = 1 / total;
    const int query = block.first + block.offset + Scores::row(row);
    if (query >= p.queries || lane() % 4 != 0) continue;
    p.peaks[block.head.first_row() + query] = finite(row_maxes[row]);
    p.log_totals[block.head.first_row() + query] = log(total);
  }
  result.each([&](Real& x, int row, int) { x *= row_sums[row]; });
  result.store<value_features>(block.head.of_queries(p.result), block.first + block.offset);
}

#elif defined(QUERY_GRAD)

// The sum of dO * O along a query's row, which four lanes share.
__device__ __forceinline__ Real mean_gradient(const Head& head, int query) {
  using Packed = kiln::Pack<Element, access_bytes / sizeof(Element)>;
  const auto row_of = [&](const View& view) {
    const Rows rows = head.of_queries(view);
    return reinterpret_cast<const Packed*>(rows.data + query * rows.stride);
  };
  Real mean = 0;
  constexpr int accesses = value_features * sizeof(Element) / access_bytes;
#pragma unroll 4
  for (int done = 0; done < accesses; done += 4) {
    const int i = done + lane() % 4;
    if (accesses % 4 != 0 && i >= accesses) break;
    const Packed a = row_of(head.p.gradient)[i];
    const Packed b = row_of(head.p.result)[i];
    UNROLL for (int j = 0; j < access_bytes / sizeof(Element); ++j) mean =
        fma(kiln::widen(a.elements[j]), kiln::widen(b.elements[j]), mean);
  }
  return mean;
}

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  kiln::wait_for_kernel_ahead();
  const QueryBlock block(p);
  const Real scale = p.scale;
  const Head& head = block.head;
  const Pair<block_rows> own(stage_memory(stages));
  auto stream = block.stream_keys([&](const Copies& copies) {
    copies.rows<block_rows>(own.as_keys, Array::query, head, block.first);
    copies.rows<block_rows>(own.as_values, Array::gradient, head, block.first);
  });

  // All rows' loads come before any store, so that they are in flight together.
  Summary summaries[2 * m_tiles];
  const auto query_of = [&](int row) { return block.first + block.offset + Scores::row(row); };
  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    const int query = min(query_of(row), p.queries - 1);
    const int64 place = head.first_row() + query;
    summaries[row] = {Shift::of(p.peaks[place], p.log_totals[place]), mean_gradient(head, query)};
  }
  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    summaries[row].mean = quad_sum(summaries[row].mean);
    if (lane() % 4 == 0 && query_of(row) < head.padded_queries())
      head.summaries()[query_of(row)] = query_of(row) < p.queries ? summaries[row] : Summary{};
  }

  Accumulators<KeyTile::width> query_grad;
  for (; !stream.is_done(); stream.advance()) {
    const ScoreTile<false> tile = block.tile(stream.step);
    stream.wait();
    if (!tile.is_visible) {
      stream.refill();
      continue;
    }
    const Pair<step_rows> streamed(stage_memory(stream.stage()));
    Scores weights;
    matmul_qk(weights, own.as_keys.from(first_mma_row(block.offset)), streamed.as_keys);
    Scores grads;
    matmul_qk(grads, own.as_values.from(first_mma_row(block.offset)), streamed.as_values);
    stream.refill();
    const unsigned short* const kept = tile.draw_dropout();
    wait_for<1>(weights);
    tile.scale_and_mask(weights);
    weights.each([&](Real& x, int row, int) { x = summaries[row].shift.weight(x, scale); });
    wait_for(grads);
    tile.apply_dropout(grads, kept);
    softmax_backward(grads, weights, [&](int row, int) { return summaries[row].mean; });
    matmul_pv(query_grad, grads, streamed.as_keys);
    wait_for(query_grad);
  }
  query_grad.each([&](Real& x, int, int) { x *= scale; });
  query_grad.store<key_features>(head.of_queries(p.query_grad), block.first + block.offset);
}

#else

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  __shared__ __align__(16) Summary all_summaries[stages][step_rows];
  kiln::wait_for_kernel_ahead();
  const Real scale = p.scale;
  const int offset = warp_offset();
  const BlockOrder order(p, p.key_heads, p.keys);
  const int group = p.heads / p.key_heads;
  const int first_key = order.rank * block_rows;
  const Head first_head{p, order.sample, order.head * group};
  const Pair<block_rows> own(stage_memory(stages));

  // The block streams the queries that can see any of its keys, for each query head that shares them.
  const int begin = max(first_key - p.diagonal, 0) / step_rows * step_rows;
  const int steps_per_head = max(p.queries - begin + step_rows - 1, 0) / step_rows;
  const auto load_own = [&](const Copies& copies) {
    copies.rows<block_rows>(own.as_keys, Array::key, first_head, first_key);
    copies.rows<block_rows>(own.as_values, Array::value, first_head, first_key);
  };
  Stream stream(group * steps_per_head, load_own, [&](const Copies& copies, int step, int stage) {
    const Head head{p, first_head.sample, first_head.head + step / steps_per_head};
    const int query = begin + step % steps_per_head * step_rows;
    const Pair<step_rows> pair(stage_memory(stage));
    copies.rows<step_rows>(pair.as_keys, Array::query, head, query);
    copies.rows<step_rows>(pair.as_values, Array::gradient, head, query);
    copies.summaries(all_summaries[stage], head, query);
  });

  Accumulators<KeyTile::width> key_grad;
  Accumulators<ValueTile::width> value_grad;
  for (Head head = first_head; !stream.is_done(); ++head.head) {
    for (int query = begin; query < p.queries; query += step_rows, stream.advance()) {
      const ScoreTile<true> tile(head, query, first_key + offset);
      stream.wait();
      if (!tile.is_visible) {
        stream.refill();
        continue;
      }
      const Pair<step_rows> streamed(stage_memory(stream.stage()));
      const Summary(&summaries)[step_rows] = all_summaries[stream.stage()];

      Scores weights;
      matmul_qk(weights, own.as_keys.from(first_mma_row(offset)), streamed.as_keys);
      Scores grads;
      matmul_qk(grads, own.as_values.from(first_mma_row(offset)), streamed.as_values);
      stream.refill();
      const unsigned short* const kept = tile.draw_dropout();
      wait_for<1>(weights);
      tile.scale_and_mask(weights);
      weights.each([&](Real& x, int, int i) { x = summaries[i].shift.weight(x, scale); });
      wait_for(grads);
      tile.apply_dropout(grads, kept);
      softmax_backward(grads, weights, [&](int, int i) { return summaries[i].mean; });
      tile.apply_dropout(weights, kept);
      matmul_pv(value_grad, weights, streamed.as_values);
      matmul_pv(key_grad, grads, streamed.as_keys);
      wait_for(value_grad, key_grad);
    }
  }
  key_grad.each([&](Real& x, int, int) { x *= scale; });
  key_grad.store<key_features>(first_head.of_keys(p.key_grad), first_key + offset);
  value_grad.store<value_features>(first_head.of_keys(p.value_grad), first_key + offset);
}

#endif
