#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/array.hpp"

namespace kiln::test {

/// The error that a few ops in `dtype` may make, relative to the size of their results. 0 for integers.
double tolerance(DType dtype);

/// Equal shapes, NaN and infinities in the same places, and other elements within `tolerance` times the
/// largest that is wanted, or times 1 if that is more.
testing::AssertionResult is_near(const Array& got, const Array& want, double tolerance);

/// Whether the tensor's row-major elements are exactly these.
testing::AssertionResult holds(const Tensor<>& got, const std::vector<double>& want);
/// The same within the tolerance of its dtype.
testing::AssertionResult holds_about(const Tensor<>& got, const std::vector<double>& want);

/// One dtype and shape, and elements within `allowed` as for `is_near`.
testing::AssertionResult agrees(const Tensor<>& got, const Tensor<>& want, double allowed = 0);

testing::AssertionResult mentions(const std::optional<std::string>& error, std::string_view text);

/// The message of the `Error` that `call` throws.
template <class Call>
std::optional<std::string> error_from(const Call& call) {
  try {
    call();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace kiln::test

/// Expects that evaluating the expression throws a `kiln::Error` whose message contains `text`.
#define EXPECT_ERROR(text, ...) \
  EXPECT_TRUE(::kiln::test::mentions(::kiln::test::error_from([&] { static_cast<void>(__VA_ARGS__); }), text))
