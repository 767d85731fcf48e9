#include "codegen/few_rows/attention.hpp"

#include <limits>
#include <span>
#include <utility>

#include "codegen/few_rows/dot.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Fn;
using ir::ProgramBuilder;

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The state of an online softmax: the greatest score so far, and sums of terms that are scaled to it.
struct Running {
  static Running start(ProgramBuilder& builder, std::size_t features) {
    return {builder.typed(hidden, DType::f32), Exprs(features + 1, builder.typed(0, DType::f32))};
  }
  /// The inverse of `values`.
  static Running of(std::span<const Expr> values) { return {values[0], {values.begin() + 1, values.end()}}; }

  Exprs values() const {
    Exprs all{peak};
    all.insert(all.end(), sums.begin(), sums.end());
    return all;
  }

  Expr finite_peak() const { return where(peak == hidden, 0, peak); }
  Expr weight_of(const Expr& score) const { return ir::apply(Fn::exp, {score - finite_peak()}); }

  void raise_peak(const Expr& higher) {
    const Expr previous = std::exchange(peak, higher);
    const Expr factor = weight_of(previous);
    for (Expr& sum : sums) sum = sum * factor;
  }

  void merge(std::span<const Running> others) {
    Expr highest = peak;
    for (const Running& other : others) highest = maximum(highest, other.peak);
    raise_peak(highest);
    for (const Running& other : others) {
      const Expr factor = weight_of(other.peak);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = fma(other.sums[i], factor, sums[i]);
    }
  }

  /// Merges the states of a warp's lanes that are a multiple of `least` apart.
  void merge_lanes(ProgramBuilder& builder, int least, int subgroup_size) {
    if (least == subgroup_size) return;
    raise_peak(combine_lanes(builder, Fn::maximum, peak, least, subgroup_size));
    for (Expr& sum : sums) sum = combine_lanes(builder, Fn::add, sum, least, subgroup_size);
  }

  Expr peak;
  /// The sum of the weights, and then that of the weighted values for each feature.
  Exprs sums;
};

/// The parts of a program that both kernels have.
class Emitter {
 protected:
  Emitter(const char* name, int threads, const ParameterList& list)
      : builder_(name, threads), numbers_(list.declare(builder_)), local_(builder_.local()) {}

  const Expr& number(ParameterList::Number which) const { return numbers_[static_cast<std::size_t>(which)]; }

  Expr start_of(const SplitAttention::Rows& array, const Expr& sample, const Expr& head,
                const Expr& row) const {
    return sample * number(array.strides[0]) + head * number(array.strides[1]) +
           row * number(array.strides[2]);
  }

  /// Stores the features from `feature` on of the query `row`, whose sample, head and number are `place`.
  void finish(const SplitAttention::Result& result, const Running& state, const Expr& row, const Exprs& place,
              const Expr& feature) {
    const Expr total = where(state.sums[0] == 0, 1, state.sums[0]);
    Exprs means;
    for (const Expr& sum : std::span(state.sums).subspan(1)) means.push_back(sum / total);
    builder_.store(result.rows.buffer, start_of(result.rows, place[0], place[1], place[2]) + feature, means);
    if (result.lengths) return;
    builder_.branch(feature == 0, [&] {
      builder_.store(result.peaks, row, {state.finite_peak()});
      builder_.store(result.log_totals, row, {ir::apply(Fn::log, {total})});
    });
  }

  ProgramBuilder builder_;
  Exprs numbers_;
  Expr local_;
};

class SplitEmitter : Emitter {
 public:
  explicit SplitEmitter(const SplitAttention& a)
      : Emitter("split_attention", a.threads(), a.list),
        a_(a),
        team_(local_ / a.lanes),
        shared_rows_(number(a.sharing_heads) * number(a.queries)),
        sets_((shared_rows_ + (a.rows - 1)) / a.rows),
        place_(ir::unravel(builder_.workgroup(), Exprs{0, number(a.key_heads), sets_, number(a.splits)})) {}

  ir::DeviceProgram emit() && {
    builder_.batch_loads();
    diagonal_ = a_.appended ? builder_.load(a_.appended->lengths, sample() * 2) : number(a_.diagonal);
    end_ = a_.appended ? diagonal_ : number(a_.end);
    Exprs initial;
    for (int i = 0; i < a_.rows; ++i) {
      const Expr own = minimum(place_[2] * a_.rows + i, shared_rows_ - 1);
      Query& query = queries_.emplace_back(
          Query{head() * number(a_.sharing_heads) + own / number(a_.queries), own % number(a_.queries)});
      query.features = load(a_.query, query.head, query.number, a_.key_features);
      for (const Expr& value : Running::start(builder_, lane_features(a_.value_features)).values())
        initial.push_back(value);
    }
    if (a_.appended) initial = append(initial);
    const Expr round = number(a_.splits) * a_.chunk();
    const Exprs states =
        builder_.loop(split() * a_.chunk(), end_, round, initial,
                      [&](const Expr& first, const Exprs& carried) { return attend(first, carried); });
    store(states);
    return builder_.finish();
  }

 private:
  struct Query {
    Expr head;
    Expr number;
    Exprs features = {};
  };

  struct Key {
    Expr position;
    Exprs features;
    Exprs value;
  };

  static constexpr int width = SplitAttention::width;

  const Expr& sample() const { return place_[0]; }
  const Expr& head() const { return place_[1]; }
  const Expr& split() const { return place_[3]; }

  int lane_features(int features) const { return ceil_div(features, a_.lanes * width) * width; }
  /// The first feature of the lane's vector that holds its element `i`.
  Expr feature_at(int i) const { return i * a_.lanes + (local_ & (a_.lanes - 1)) * width; }

  Running state_of(const Exprs& states, int row) const {
    const std::size_t size = states.size() / a_.rows;
    return Running::of(std::span(states).subspan(row * size, size));
  }

  /// The lane's features of a row. Those past its end are 0.
  Exprs load(const SplitAttention::Rows& array, const Expr& own_head, const Expr& row, int features) {
    Exprs elements;
    for (int i = 0; i < lane_features(features); i += width) {
      const bool is_full = (i + width) * a_.lanes <= features;
      const Expr first = is_full ? feature_at(i) : minimum(feature_at(i), features - width);
      for (const Expr& element :
           builder_.load(array.buffer, start_of(array, sample(), own_head, row) + first, width))
        elements.push_back(is_full ? element : where(feature_at(i) < features, element, 0));
    }
    return elements;
  }

  /// The first split takes the new keys from where they came, so that no load waits for their store.
  Exprs append(const Exprs& states) {
    const Expr count = where(split() == 0, number(a_.queries), 0);
    return builder_.loop(0, count, a_.teams(), states, [&](const Expr& first, const Exprs& carried) {
      const Expr own = first + team_;
      const Expr row = minimum(own, count - 1);
      const Key key{own, load(a_.appended->key, head(), row, a_.key_features),
                    load(a_.appended->value, head(), row, a_.value_features)};
      const Exprs next =
          add({&key, 1}, carried, [&](const Query& query, const Key& /*key*/, const Expr& score) {
            return where(own < query.number + 1, score, hidden);
          });
      builder_.branch((own < count) & (place_[2] == 0), [&] {
        store_row(a_.key, diagonal_ + own, key.features, a_.key_features);
        store_row(a_.value, diagonal_ + own, key.value, a_.value_features);
      });
      return next;
    });
  }

  void store_row(const SplitAttention::Rows& cache, const Expr& row, const Exprs& elements, int features) {
    for (int i = 0; i < lane_features(features); i += width) {
      builder_.branch(feature_at(i) < features, [&] {
        builder_.store(cache.buffer, start_of(cache, sample(), head(), row) + feature_at(i),
                       {elements.begin() + i, elements.begin() + i + width});
      });
    }
  }

  Expr masked(const Query& query, const Expr& position, Expr score) {
    if (a_.mask) {
      const Expr entry =
          builder_.load(a_.mask->buffer, start_of(*a_.mask, sample(), query.head, query.number) +
                                             minimum(position, end_ - 1) * number(a_.mask_stride));
      score = entry.type() == DType::boolean ? where(entry, score, hidden) : score + entry;
    }
    return where(position < minimum(end_, diagonal_ + query.number + 1), score, hidden);
  }

  Exprs attend(const Expr& first, const Exprs& states) {
    std::vector<Key> keys;
    for (int step = 0; step < a_.steps; ++step) {
      const Expr position = first + step * a_.teams() + team_;
      const Expr row = minimum(position, end_ - 1);
      keys.push_back({position, load(a_.key, head(), row, a_.key_features),
                      load(a_.value, head(), row, a_.value_features)});
    }
    return add(keys, states, [&](const Query& query, const Key& key, const Expr& score) {
      return masked(query, key.position, score);
    });
  }

  /// The states after some more keys, whose scores pass through `mask`.
  Exprs add(std::span<const Key> keys, const Exprs& states, const auto& mask) {
    Exprs next;
    for (int row = 0; row < a_.rows; ++row) {
      Running state = state_of(states, row);
      Exprs scores;
      Expr peak = state.peak;
      for (const Key& key : keys) {
        const Expr part = dot(queries_[row].features, key.features, builder_.typed(0, DType::f32));
        const Expr score = combine_lanes(builder_, Fn::add, part, 1, a_.lanes) * number(a_.scale);
        peak = maximum(peak, scores.emplace_back(mask(queries_[row], key, score)));
      }
      state.raise_peak(peak);
      for (std::size_t k = 0; k < keys.size(); ++k) {
        const Expr weight = state.weight_of(scores[k]);
        state.sums[0] = state.sums[0] + weight;
        // A hidden value may be infinite, so a weight of 0 would not cancel it.
        const Expr is_hidden = scores[k] == hidden;
        for (std::size_t i = 1; i < state.sums.size(); ++i)
          state.sums[i] = where(is_hidden, state.sums[i], fma(weight, keys[k].value[i - 1], state.sums[i]));
      }
      for (const Expr& value : state.values()) next.push_back(value);
    }
    return next;
  }

  /// Merges the teams' states, first within each warp and then through workgroup memory.
  void store(const Exprs& states) {
    const Expr lane = local_ & (a_.subgroup_size - 1);
    const int pitch = 2 + lane_features(a_.value_features) * a_.lanes;
    const auto shared = builder_.buffer(
        {"states", DType::f32, ir::DeviceProgram::Buffer::Kind::workgroup, a_.warps * a_.rows * pitch});
    for (int row = 0; row < a_.rows; ++row) {
      Running state = state_of(states, row);
      state.merge_lanes(builder_, a_.lanes, a_.subgroup_size);
      const Expr start = (local_ / a_.subgroup_size * a_.rows + row) * pitch;
      builder_.branch(lane == 0, [&] { builder_.store(shared, start, {state.peak, state.sums[0]}); });
      builder_.branch(lane < a_.lanes, [&] {
        for (int i = 0; i + 1 < std::ssize(state.sums); ++i)
          builder_.store(shared, start + 2 + feature_at(i / width * width) + i % width, {state.sums[i + 1]});
      });
    }
    builder_.barrier();
    if (a_.result && a_.appended) builder_.branch(local_ == a_.threads() - 1, [&] { advance_length(); });
    const Expr first_row = place_[2] * a_.rows;
    const Expr count = minimum(shared_rows_ - first_row, a_.rows) * a_.value_features;
    builder_.loop(local_, count, a_.threads(), {}, [&](const Expr& own, const Exprs& /*carried*/) {
      const Expr row = own / a_.value_features;
      const Expr feature = own % a_.value_features;
      std::vector<Running> warps;
      for (int warp = 0; warp < a_.warps; ++warp) {
        const Expr start = (row + warp * a_.rows) * pitch;
        const Exprs statistics = builder_.load(shared, start, 2);
        warps.push_back({statistics[0], {statistics[1], builder_.load(shared, start + 2 + feature)}});
      }
      warps[0].merge(std::span(warps).subspan(1));
      store_feature(warps[0], first_row + row, feature);
      return Exprs();
    });
  }

  /// `own` counts the queries that share the workgroup's head of keys.
  void store_feature(const Running& state, const Expr& own, const Expr& feature) {
    const Expr row = (sample() * number(a_.key_heads) + head()) * shared_rows_ + own;
    if (a_.result) {
      const Expr own_head = head() * number(a_.sharing_heads) + own / number(a_.queries);
      return finish(*a_.result, state, row, {sample(), own_head, own % number(a_.queries)}, feature);
    }
    const Expr slot = row * number(a_.splits) + split();
    builder_.store(a_.sums, slot * a_.value_features + feature, {state.sums[1]});
    builder_.branch(feature == 0,
                    [&] { builder_.store(a_.statistics, slot * 2, {state.peak, state.sums[0]}); });
  }

  /// All of a sample's workgroups must read its length first, so they count themselves in its upper half.
  void advance_length() {
    const auto lengths = a_.appended->lengths;
    const Expr earlier = builder_.atomic(Fn::add, lengths, sample() * 2 + 1, builder_.typed(1, DType::i32));
    builder_.branch(earlier == number(a_.key_heads) * sets_ - 1, [&] {
      builder_.store(lengths, sample() * 2, {diagonal_ + number(a_.queries), builder_.typed(0, DType::i32)});
    });
  }

  const SplitAttention& a_;
  Expr team_;
  /// The queries of all heads that share a head of keys.
  Expr shared_rows_;
  Expr sets_;
  /// The workgroup's sample, head of keys, set of rows and split.
  Exprs place_;
  Expr diagonal_;
  Expr end_;
  std::vector<Query> queries_;
};

class MergeEmitter : Emitter {
 public:
  explicit MergeEmitter(const SplitMerge& merge)
      : Emitter("merge_attention", SplitMerge::warps * merge.subgroup_size, merge.list), m_(merge) {}

  ir::DeviceProgram emit() && {
    constexpr int width = SplitMerge::width;
    const Expr lane = local_ & (m_.subgroup_size - 1);
    const Expr first = (builder_.workgroup() * SplitMerge::warps + local_ / m_.subgroup_size) * width;
    const Expr feature = first % number(m_.features);
    const Expr row = minimum(first / number(m_.features), number(m_.rows) - 1);
    Running state = Running::of(builder_.loop(
        lane, number(m_.splits), m_.subgroup_size, Running::start(builder_, width).values(),
        [&](const Expr& split, const Exprs& carried) {
          const Expr slot = row * number(m_.splits) + split;
          Exprs other = builder_.load(m_.statistics, slot * 2, 2);
          for (const Expr& sum : builder_.load(m_.sums, slot * number(m_.features) + feature, width))
            other.push_back(sum);
          Running merged = Running::of(carried);
          merged.merge(std::array{Running::of(other)});
          return merged.values();
        }));
    state.merge_lanes(builder_, 1, m_.subgroup_size);
    builder_.branch((lane == 0) & (first < number(m_.rows) * number(m_.features)),
                    [&] { store(state, row, feature); });
    return builder_.finish();
  }

 private:
  void store(const Running& state, const Expr& row, const Expr& feature) {
    const Exprs place = ir::unravel(row, Exprs{0, number(m_.heads), number(m_.queries)});
    finish(m_.result, state, row, place, feature);
    if (!m_.result.lengths) return;
    builder_.branch((feature | place[1] | place[2]) == 0, [&] {
      const auto lengths = *m_.result.lengths;
      builder_.store(lengths, place[0] * 2, {builder_.load(lengths, place[0] * 2) + number(m_.queries)});
    });
  }

  const SplitMerge& m_;
};

}  // namespace

ir::DeviceProgram emit_split_attention(const SplitAttention& attention) {
  return SplitEmitter(attention).emit();
}

ir::DeviceProgram emit_split_merge(const SplitMerge& merge) { return MergeEmitter(merge).emit(); }

}  // namespace kiln::detail
