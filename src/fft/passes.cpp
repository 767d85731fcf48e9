// Stockham's algorithm for GPUs. In each pass a thread transforms `radix` points in its registers.
#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "fft/primitive.hpp"
#include "kernel/library.hpp"
#include "kiln/ir.hpp"
#include "kiln/tensor/launch.hpp"

namespace kiln::detail::fft {
namespace {

using kiln::ir::Value;

struct Point {
  Value re;
  Value im;

  Point operator+(const Point& other) const { return {re + other.re, im + other.im}; }
  Point turned(const Value& cosine, const Value& sine) const {
    return {re * cosine - im * sine, re * sine + im * cosine};
  }

  /// Turned by `turns / order` of a circle. Quarters need no arithmetic.
  Point turned(int turns, int order) const {
    turns = (turns % order + order) % order;
    if (turns == 0) return *this;
    if (4 * turns % order == 0) return Point{-im, re}.turned(4 * turns / order - 1, 4);
    const double angle = 2 * std::numbers::pi * turns / order;
    return turned(Value(std::cos(angle)), Value(std::sin(angle)));
  }
};

using Points = std::vector<Point>;

/// Cooley and Tukey's recursion on the least factor. `sign` is that of the exponent.
Points transform(const Points& points, int sign) {
  const auto count = static_cast<int>(points.size());
  if (count == 1) return points;
  int factor = 2;
  while (count % factor != 0) ++factor;
  std::vector<Points> parts;
  for (int first = 0; first < factor; ++first) {
    Points part;
    for (int i = first; i < count; i += factor) part.push_back(points[i]);
    parts.push_back(transform(part, sign));
  }
  Points result;
  for (int k = 0; k < count; ++k) {
    Points sums{parts[0][k % (count / factor)]};
    for (int j = 1; j < factor; ++j)
      sums.push_back(sums.back() + parts[j][k % (count / factor)].turned(sign * j * k, count));
    result.push_back(sums.back());
  }
  return result;
}

/// `stride` is the product of the radices of the passes before.
kiln::ir::Program pass(int radix, bool is_inverse) {
  return kernel::library_kernel(
      fmt::format("{}_radix_{}", is_inverse ? "ifft" : "fft", radix), [&](kiln::ir::Builder& k) {
        const kiln::ir::Input x = k.input("x");
        const kiln::ir::Output y = k.output("y");
        const Value stride = k.scalar("stride", DType::i32);
        const Value length = x.size(-2);
        const Value part = length / radix;
        const Value own = k.thread() % part;
        const Value signal = k.thread() / part * length;
        const Value first = own - own % stride;
        Points points;
        for (int j = 0; j < radix; ++j)
          points.push_back({x[2 * (signal + own + j * part)], x[2 * (signal + own + j * part) + 1]});
        const int sign = is_inverse ? 1 : -1;
        const Points spectrum = transform(points, sign);
        for (int j = 0; j < radix; ++j) {
          const Value turns = j * first - kiln::ir::select(j * first > length / 2, length, 0);
          const Value angle = turns * (sign * 2 * std::numbers::pi) / length;
          const Point point =
              j == 0 ? spectrum[0] : spectrum[j].turned(kiln::ir::cos(angle), kiln::ir::sin(angle));
          const Value place = 2 * (signal + (radix - 1) * first + own + j * stride);
          y[place] = point.re;
          y[place + 1] = point.im;
        }
      });
}

}  // namespace

AnyTensor by_passes(const Problem& problem, AnyTensor pairs) {
  const Shape shape = pairs.shape();
  Executor& executor = pairs.executor();
  for (std::int64_t stride = 1; stride < problem.length;) {
    std::int64_t radix = largest_radix;
    while (problem.length / stride % radix != 0) --radix;
    const LaunchOptions options{
        .threads = shape.numel() / 2 / radix, .outputs = {shape}, .scalars = {stride}};
    pairs = launch(executor, pass(static_cast<int>(radix), problem.is_inverse()),
                   AnyTensors::of(std::move(pairs)), options)[0];
    stride *= radix;
  }
  return pairs;
}

}  // namespace kiln::detail::fft
