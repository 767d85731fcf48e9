#include <algorithm>
#include <array>

#include "io/onnx/ops/common.hpp"

namespace kiln::detail::onnx {
namespace {

struct Box {
  Box(const double* numbers, bool is_centred) {
    for (const int i : {0, 1}) {
      const auto first = static_cast<float>(numbers[i]);
      const auto second = static_cast<float>(numbers[i + 2]);
      low[i] = is_centred ? first - second / 2 : std::min(first, second);
      high[i] = is_centred ? first + second / 2 : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float intersection_over_union(const Box& other) const {
    float common = 1;
    for (const int i : {0, 1})
      common *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.0F);
    return common > 0 ? common / (area() + other.area() - common) : 0;
  }

  std::array<float, 2> low = {};
  std::array<float, 2> high = {};
};

/// The size of the result depends on the data, so the host must wait in any case, and does the work.
Results suppress_non_maxima(Call& call) {
  const Shape& shape = call.shape(1);
  if (shape.rank() != 3 || call.shape(0) != Shape{shape[0], shape[2], 4})
    fail("expected boxes [N, B, 4] and scores [N, classes, B], got {} and {}", call.shape(0), shape);
  const std::vector<double> corners = call.value(0).reals();
  const std::vector<double> scores = call.value(1).reals();
  const std::int64_t most = call.has(2) ? call.integer(2) : 0;
  const double most_overlap = call.real(3, 0);
  const double least_score = call.real(4, -infinity);
  const bool is_centred = call.flag("center_point_box");

  Integers selected;
  for (std::int64_t row = 0; row < shape[0] * shape[1] && shape[2] > 0; ++row) {
    const std::int64_t image = row / shape[1];
    const auto score = [&](std::int64_t box) { return scores[row * shape[2] + box]; };
    Integers candidates;
    for (std::int64_t box = 0; box < shape[2]; ++box) {
      if (score(box) > least_score) candidates.push_back(box);
    }
    std::ranges::sort(candidates, {}, [&](std::int64_t box) { return std::pair(-score(box), box); });
    std::vector<Box> kept;
    for (const std::int64_t candidate : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box(&corners[4 * (image * shape[2] + candidate)], is_centred);
      if (std::ranges::any_of(
              kept, [&](const Box& better) { return box.intersection_over_union(better) > most_overlap; }))
        continue;
      kept.push_back(box);
      selected.insert(selected.end(), {image, row % shape[1], candidate});
    }
  }
  return upload(call.executor(), {{selected.size() / 3, 3}, DType::i64}, DType::i64,
                std::as_bytes(std::span(selected)));
}

/// The two neighbours of each sample in each bin of each region, along one axis: [regions, bins, taps].
struct Taps {
  AnyTensor positions;
  AnyTensor weights;
  /// A region with fewer samples than the most leaves some taps unused.
  AnyTensor is_used;
  /// [regions, 1, 1].
  AnyTensor samples;
};

/// `corner` is 0 for x and 1 for y.
Taps taps_along(const Call& call, int corner, std::int64_t bins) {
  const std::int64_t size = call.shape(0)[3 - corner];
  const bool is_centred =
      call.opset() >= 16 &&
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int column) {
    return reshape(widen(select(call[1], 1, column)), {call.shape(1)[0], 1, 1}) *
               call.real("spatial_scale", 1) -
           (is_centred ? 0.5 : 0);
  };
  const AnyTensor start = edge(corner);
  const AnyTensor length = edge(corner + 2) - start;
  const AnyTensor bin = (is_centred ? length : map(Fn::maximum, length, 1)) / bins;
  const std::int64_t ratio = call.integer("sampling_ratio", 0);
  const AnyTensor samples = ratio > 0 ? full(call.executor(), bin.spec(), ratio) : map(Fn::ceil, bin);
  const std::int64_t most =
      ratio > 0
          ? ratio
          : std::max<std::int64_t>(read_size(cast(reduce(Reduce::max, samples, {}, false), DType::i64)), 1);
  call.make_room({call.shape(1)[0], bins, most});

  const AnyTensor sample = like(bin, iota(call.executor(), most));
  const AnyTensor at = start + like(bin, unsqueeze(iota(call.executor(), bins), 1)) * bin +
                       (sample + 0.5) * bin / map(Fn::maximum, samples, 1);
  const AnyTensor is_used = expand(map(Fn::lt, sample, samples), at.shape());
  const AnyTensor counts = both(is_used, both(map(Fn::ge, at, -1), map(Fn::le, at, size)));
  const AnyTensor inside = where(counts, clamp(at, 0, size - 1), 0);
  const AnyTensor low = map(Fn::floor, inside);
  const auto pair = [](AnyTensor a, AnyTensor b) {
    AnyTensors parts = AnyTensors::of(std::move(a), std::move(b));
    return cat(parts, 2);
  };
  return {cast(pair(low, map(Fn::minimum, low + 1, size - 1)), DType::i64),
          pair(where(counts, 1 - (inside - low), 0), inside - low), pair(is_used, is_used), samples};
}

/// One gather of pixels, which fuses with the reduction over each bin's taps.
Results align_regions(Call& call) {
  const Shape& shape = call.shape(0);
  if (shape.rank() != 4 || call.shape(2).rank() != 1 || call.shape(1) != Shape{call.shape(2)[0], 4})
    fail("expected images [N, C, H, W], regions [R, 4] and indices [R], got {}, {} and {}", shape,
         call.shape(1), call.shape(2));
  const Shape result{call.shape(2)[0], shape[1], call.integer("output_height", 1),
                     call.integer("output_width", 1)};
  call.make_room(result);
  if (result.numel() == 0) return full(call.executor(), {result, call.dtype(0)}, 0);
  const Taps rows = taps_along(call, 1, result[2]);
  const Taps columns = taps_along(call, 0, result[3]);
  // The axes are the region, the bin's row and column, and the tap's row and column.
  const auto of_row = [](const AnyTensor& x) { return unsqueeze(unsqueeze(x, 2), 4); };
  const auto of_column = [](const AnyTensor& x) { return unsqueeze(unsqueeze(x, 1), 3); };
  const AnyTensor images = reshape(call[2], line_shape(5, 0, result[0]));
  const AnyTensor pixels =
      (images * shape[2] + of_row(rows.positions)) * shape[3] + of_column(columns.positions);
  const AnyTensor table = reshape(permute(call[0], {0, 2, 3, 1}), {-1, shape[1]});
  const AnyTensor terms =
      reshape(index_select(table, 0, reshape(pixels, -1)), concat_shapes(pixels.shape(), shape[1])) *
      unsqueeze(of_row(rows.weights) * of_column(columns.weights), -1);
  AnyTensor pooled;
  if (call.choice("mode", {"avg", "max"}) == "avg") {
    const AnyTensor count = map(Fn::maximum, rows.samples, 1) * map(Fn::maximum, columns.samples, 1);
    pooled = sum(terms, {3, 4}) / unsqueeze(count, -1);
  } else {
    const AnyTensor is_used = unsqueeze(both(of_row(rows.is_used), of_column(columns.is_used)), -1);
    pooled = where(any(is_used, {3, 4}, false),
                   reduce(Reduce::max, where(is_used, terms, -infinity), {3, 4}, false), 0);
  }
  return permute(cast(pooled, call.dtype(0)), {0, 3, 1, 2});
}

constexpr Operator table[] = {
    {"NonMaxSuppression", suppress_non_maxima, pure, at(3, 4)},
    {"RoiAlign", align_regions},
};

}  // namespace

std::span<const Operator> detection_ops() { return table; }

}  // namespace kiln::detail::onnx
