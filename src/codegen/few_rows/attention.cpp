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

  void merge(const Running& other) {
    raise_peak(maximum(peak, other.peak));
    const Expr factor = weight_of(other.peak);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = fma(other.sums[i], factor, sums[i]);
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
        place_(ir::unravel(
            builder_.workgroup(),
            Exprs{0, number(a.key_heads), (shared_rows_ + (a.rows - 1)) / a.rows, number(a.splits)})) {}

  ir::DeviceProgram emit() && {
    builder_.batch_loads();
    diagonal_ = a_.appended ? builder_.convert(builder_.load(a_.appended->lengths, sample()), DType::i32)
                            : number(a_.diagonal);
    end_ = a_.appended ? diagonal_ + number(a_.queries) : number(a_.end);
    Exprs initial;
    for (int i = 0; i < a_.rows; ++i) {
      const Expr own = minimum(place_[2] * a_.rows + i, shared_rows_ - 1);
      Query& query = queries_.emplace_back(
          Query{head() * number(a_.sharing_heads) + own / number(a_.queries), own % number(a_.queries)});
      query.features = load(a_.query, query.head, query.number, a_.key_features);
      for (const Expr& value : Running::start(builder_, lane_features(a_.value_features)).values())
        initial.push_back(value);
    }
    if (a_.appended) append();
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

  /// A position is written by the workgroups that will read it.
  void append() {
    builder_.loop(team_, number(a_.queries), a_.teams(), {}, [&](const Expr& own, const Exprs& /*carried*/) {
      const auto copy = [&](const SplitAttention::Rows& source, const SplitAttention::Rows& cache,
                            int features) {
        builder_.loop(
            feature_at(0), features, a_.lanes * width, {}, [&](const Expr& first, const Exprs& /*carried*/) {
              builder_.store(
                  cache.buffer, start_of(cache, sample(), head(), diagonal_ + own) + first,
                  builder_.load(source.buffer, start_of(source, sample(), head(), own) + first, width));
              return Exprs();
            });
      };
      builder_.branch((diagonal_ + own) / a_.chunk() % number(a_.splits) == split(), [&] {
        copy(a_.appended->key, a_.key, a_.key_features);
        copy(a_.appended->value, a_.value, a_.value_features);
      });
      return Exprs();
    });
    builder_.barrier();
  }

  Expr score_of(const Query& query, const Exprs& key, const Expr& position) {
    const Expr part = dot(query.features, key, builder_.typed(0, DType::f32));
    Expr score = combine_lanes(builder_, Fn::add, part, 1, a_.lanes) * number(a_.scale);
    if (a_.mask) {
      const Expr entry =
          builder_.load(a_.mask->buffer, start_of(*a_.mask, sample(), query.head, query.number) +
                                             minimum(position, end_ - 1) * number(a_.mask_stride));
      score = entry.type() == DType::boolean ? where(entry, score, hidden) : score + entry;
    }
    return where(position < minimum(end_, diagonal_ + query.number + 1), score, hidden);
  }

  Exprs attend(const Expr& first, const Exprs& states) {
    Exprs positions;
    std::vector<Exprs> keys;
    std::vector<Exprs> values;
    for (int step = 0; step < a_.steps(); ++step) {
      const Expr row = minimum(positions.emplace_back(first + step * a_.teams() + team_), end_ - 1);
      keys.push_back(load(a_.key, head(), row, a_.key_features));
      values.push_back(load(a_.value, head(), row, a_.value_features));
    }
    Exprs next;
    for (int row = 0; row < a_.rows; ++row) {
      Running state = state_of(states, row);
      Exprs scores;
      Expr peak = state.peak;
      for (int step = 0; step < a_.steps(); ++step)
        peak = maximum(peak, scores.emplace_back(score_of(queries_[row], keys[step], positions[step])));
      state.raise_peak(peak);
      for (int step = 0; step < a_.steps(); ++step) {
        const Expr weight = state.weight_of(scores[step]);
        state.sums[0] = state.sums[0] + weight;
        // A hidden value may be infinite, so a weight of 0 would not cancel it.
        const Expr is_hidden = scores[step] == hidden;
        for (std::size_t i = 1; i < state.sums.size(); ++i)
          state.sums[i] = where(is_hidden, state.sums[i], fma(weight, values[step][i - 1], state.sums[i]));
      }
      for (const Expr& value : state.values()) next.push_back(value);
    }
    return next;
  }

  /// Merges the teams' states, first within each warp and then through workgroup memory.
  void store(const Exprs& states) {
    const Expr lane = local_ & (a_.subgroup_size - 1);
    const int pitch = 2 + lane_features(a_.value_features) * a_.lanes;
    const auto shared = builder_.buffer({"states", DType::f32, ir::DeviceProgram::Buffer::Kind::workgroup,
                                         SplitAttention::warps * a_.rows * pitch});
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
    const Expr first_row = place_[2] * a_.rows;
    const Expr count = minimum(shared_rows_ - first_row, a_.rows) * a_.value_features;
    builder_.loop(local_, count, a_.threads(), {}, [&](const Expr& own, const Exprs& /*carried*/) {
      const Expr row = own / a_.value_features;
      const Expr feature = own % a_.value_features;
      const auto of_warp = [&](int warp) -> Running {
        const Expr start = (row + warp * a_.rows) * pitch;
        return {builder_.load(shared, start),
                {builder_.load(shared, start + 1), builder_.load(shared, start + 2 + feature)}};
      };
      Running state = of_warp(0);
      for (int warp = 1; warp < SplitAttention::warps; ++warp) state.merge(of_warp(warp));
      const Expr slot =
          ((sample() * number(a_.key_heads) + head()) * shared_rows_ + first_row + row) * number(a_.splits) +
          split();
      builder_.store(a_.sums, slot * a_.value_features + feature, {state.sums[1]});
      builder_.branch(feature == 0,
                      [&] { builder_.store(a_.statistics, slot * 2, {state.peak, state.sums[0]}); });
      return Exprs();
    });
  }

  const SplitAttention& a_;
  Expr team_;
  /// The queries of all heads that share a head of keys.
  Expr shared_rows_;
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
          merged.merge(Running::of(other));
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
    const Expr total = where(state.sums[0] == 0, 1, state.sums[0]);
    Exprs results;
    for (const Expr& sum : std::span(state.sums).subspan(1)) results.push_back(sum / total);
    builder_.store(m_.result.buffer, start_of(m_.result, place[0], place[1], place[2]) + feature, results);
    if (m_.lengths) {
      return builder_.branch((feature | place[1] | place[2]) == 0, [&] {
        const Expr count = builder_.convert(number(m_.queries), DType::i64);
        builder_.store(*m_.lengths, place[0], {builder_.load(*m_.lengths, place[0]) + count});
      });
    }
    builder_.branch(feature == 0, [&] {
      builder_.store(m_.peaks, row, {state.finite_peak()});
      builder_.store(m_.log_totals, row, {ir::apply(Fn::log, {total})});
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
