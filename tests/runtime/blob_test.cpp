#include <limits>
#include <numeric>

#include "kiln/tensor/blob.hpp"
#include "runtime/memory/borrow.hpp"
#include "runtime/stack.hpp"
#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

/// Borrows memory on any device: a tensor that stays alive stands in for the application's.
class Borrowing : public OnDevice {
 protected:
  T borrow(const T& owner, const std::optional<Shape>& shape = {}, const std::optional<Shape>& strides = {}) {
    const Blob& blob = owned_.emplace_back(to_blob(owner, {.keep_strides = true}));
    const TensorSpec spec{shape.value_or(owner.shape()), owner.dtype()};
    return detail::typed<Default>(detail::runtime::borrow_memory(
        "borrow", detail::erase(owner).executor(), static_cast<std::byte*>(const_cast<void*>(blob.data())),
        detail::runtime::checked_layout("borrow", spec, strides), spec.dtype, [this] { ++releases; }));
  }

  void TearDown() override {
    if (IsSkipped()) return;
    sync(device());
    EXPECT_EQ(releases, std::ssize(owned_));
  }

  int releases = 0;

 private:
  std::vector<Blob> owned_;
};
INSTANTIATE_TEST_SUITE_P(, Borrowing, testing::ValuesIn(device_names()), OnDevice::test_suffix);

TEST_P(Borrowing, CostsNoCopy) {
  const T owner = tensor({1.0, 2.0, 3.0});
  T x;
  const Cost cost = cost_of([&] { x = borrow(owner); });
  EXPECT_EQ(cost.allocations + cost.launches, 0);
  EXPECT_EQ(to_blob(x).data(), to_blob(owner).data());
}

TEST_P(Borrowing, FollowsAnyStrides) {
  const T owner = tensor({0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0});
  EXPECT_TRUE(holds(borrow(owner, Shape(2, 2), Shape(1, 4)) + 0, {0, 4, 1, 5}));
  EXPECT_TRUE(holds(borrow(owner.slice(0, 3), Shape(2, 2), Shape(0, 1)), {3, 4, 3, 4}));
  const T windows = borrow(owner.slice(0, 1), Shape(3, 3), Shape(1, 1));
  EXPECT_TRUE(holds(matmul(windows, windows), {14, 20, 26, 20, 29, 38, 26, 38, 50}));
}

TEST_P(Borrowing, OpsNeverWriteOverIt) {
  const T owner = tensor({1.0, 2.0, 3.0});
  EXPECT_TRUE(holds(-(borrow(owner) * 2), {-2, -4, -6}));
  EXPECT_TRUE(holds(slice_scatter(borrow(owner), tensor({9.0}), 0, 0, 1), {9, 2, 3}));
  EXPECT_TRUE(holds(scatter_add(borrow(owner), 0, tensor({1}), tensor({9.0})), {1, 11, 3}));
  EXPECT_TRUE(holds(owner, {1, 2, 3}));
}

TEST_P(Borrowing, AnOptimizerMovesTheParameterOut) {
  const T owner = tensor({1.0, 2.0});
  const Cell<> weight(borrow(owner).require_grad());
  optim::Sgd<> optimizer({weight}, {.lr = 1});
  optimizer.step(sum(weight.value()).backward());
  EXPECT_TRUE(holds(weight.value(), {0, 1}));
  EXPECT_TRUE(holds(owner, {1, 2}));
}

TEST_P(Borrowing, ACapturedUpdateMovesTheStateOut) {
  const T owner = tensor({1.0, 2.0});
  const Cell<> total(zeros({2}));
  auto add = capture([&](T x) { total.set(total.value() + std::move(x) * 2); });
  // At the recording, when the graph is made, and once it exists.
  for (int call = 0; call < 4; ++call) {
    total.set(borrow(owner));
    add(borrow(owner));
    EXPECT_TRUE(holds(total.value(), {3, 6})) << call;
    EXPECT_TRUE(holds(owner, {1, 2})) << call;
  }
}

TEST_P(Borrowing, AGraphKeepsOffItsOwnMemoryOnceThatIsBorrowed) {
  const Cell<> count(zeros({2}));
  auto increment = capture([&] { count.set(count.value() + 1); });
  for (int call = 0; call < 3; ++call) increment();
  const T borrowed = borrow(count.value());
  count.set(borrowed.reshape({1, 2}).reshape({2}));
  for (int call = 0; call < 3; ++call) increment();
  EXPECT_TRUE(holds(count.value(), {6, 6}));
  EXPECT_TRUE(holds(borrowed, {3, 3}));
}

TEST_P(Borrowing, IsReleasedAfterTheLastViewAndTheLastOp) {
  T view = borrow(tensor({1.0, 2.0, 3.0})).slice(0, 1);
  sync(device());
  EXPECT_EQ(releases, 0);
  const T doubled = std::move(view) * 2;
  sync(device());
  EXPECT_EQ(releases, 1);
  EXPECT_TRUE(holds(doubled, {4, 6}));
}

KILN_DEVICE_SUITE(Blobs);

std::vector<float> floats_at(const Blob& blob, std::size_t count) {
  blob.wait();
  EXPECT_TRUE(blob.is_ready());
  std::vector<float> values(count);
  detail::runtime::SharedArray::of(blob).engine.driver().download(static_cast<const std::byte*>(blob.data()),
                                                                  std::as_writable_bytes(std::span(values)));
  return values;
}

TEST_P(Blobs, DescribeAQueuedView) {
  const Blob blob =
      to_blob(tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}).slice(1, 1).transpose(0, 1), {.keep_strides = true});
  EXPECT_EQ(blob.dtype(), DType::f32);
  EXPECT_EQ(blob.shape(), Shape(2, 2));
  EXPECT_EQ(blob.strides(), Shape(1, 3));
  EXPECT_EQ(floats_at(blob, 5), (std::vector<float>{2, 3, 4, 5, 6}));
}

TEST_P(Blobs, AreRowMajorAndCopyOnlyIfTheyMust) {
  const T x = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  const Blob transposed = to_blob(x.transpose(0, 1));
  EXPECT_EQ(transposed.strides(), Shape(2, 1));
  EXPECT_EQ(floats_at(transposed, 6), (std::vector<float>{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(floats_at(to_blob(x[{1, 2}].expand({3})), 3), (std::vector<float>{6, 6, 6}));
  const Blob column = to_blob(x.slice(0, 1).transpose(0, 1));
  EXPECT_EQ(column.strides(), Shape(1, 1));
  EXPECT_EQ(column.data(), static_cast<const float*>(to_blob(x).data()) + 3);
  EXPECT_ERROR("index 7 is out of range", to_blob(gather(x, 0, full({2, 3}, 7)).transpose(0, 1)).wait());
}

TEST_P(Blobs, KeepTheirElementsAndThenFreeThem) {
  const std::int64_t before = settled_stats().bytes_in_use;
  {
    T x = tensor({1.0, 2.0}) * 2;
    const Blob blob = to_blob(x);
    EXPECT_TRUE(holds(std::move(x) + 1, {3, 5}));
    EXPECT_TRUE(holds(full({2}, 7.0), {7, 7}));
    EXPECT_EQ(floats_at(blob, 2), (std::vector<float>{2, 4}));
  }
  EXPECT_EQ(settled_stats().bytes_in_use, before);
}

TEST_P(Blobs, OutlastCapturedUpdates) {
  const Cell<> count(zeros({2}));
  auto increment = capture([&] { count.set(count.value() + 1); });
  for (int call = 0; call < 3; ++call) increment();
  const Blob blob = to_blob(count.value());
  for (int call = 0; call < 3; ++call) increment();
  EXPECT_EQ(floats_at(blob, 2), (std::vector<float>{3, 3}));
  EXPECT_ERROR("capture: the function calls to_blob", capture([&] { to_blob(count.value()); })());
}

TEST_P(Blobs, ReportAFailure) {
  EXPECT_ERROR("index 7 is out of range", to_blob(gather(ones({2}), 0, tensor({7})) + 1).wait());
  EXPECT_ERROR("undefined", to_blob(T()));
}

TEST(FromBlob, SharesHostMemory) {
  std::vector<std::int16_t> values(7);
  std::iota(values.begin(), values.end(), std::int16_t{0});
  int releases = 0;
  {
    const DeviceGuard elsewhere(device_named("general"));
    const T x = from_blob(&values[1], {2, 3}, {.strides = Shape(1, 2), .release = [&] { ++releases; }});
    EXPECT_EQ(x.device(), Device("cpu"));
    EXPECT_EQ(x.dtype(), DType::i16);
    EXPECT_TRUE(holds(x * 2, {2, 6, 10, 4, 8, 12}));
    EXPECT_EQ(to_blob(x, {.keep_strides = true}).data(), &values[1]);
    EXPECT_TRUE(to_blob(x * 2).is_ready());
    EXPECT_EQ(releases, 0);
  }
  EXPECT_EQ(releases, 1);
}

TEST(FromBlob, CopiesUnlessItCanSayWhenItIsDone) {
  for (const char* name : {"cpu", "cpu-nofusion", "general"}) {
    std::array<float, 4> frame{1, 2, 3, 4};
    const BlobOptions<> options{.strides = Shape(2), .device = device_named(name)};
    const T x = from_blob(frame.data(), {2}, options).require_grad();
    const T queued = sum(x * x);
    frame.fill(9);
    EXPECT_TRUE(holds(queued, {10})) << name;
    EXPECT_TRUE(holds(queued.backward()[x], {2, 6})) << name;
    EXPECT_ERROR("pass the tensor as an argument",
                 capture([&] { return from_blob(frame.data(), {2}, options) * 2; })());
  }
}

TEST(FromBlob, RefusesADtypeThatContradictsThePointer) {
  alignas(8) const std::array<std::uint8_t, 8> pixels{};
  const std::array<std::uint32_t, 1> counts{7};
  const std::array<std::uint16_t, 2> bits{0x3C00, 0x4000};
  EXPECT_ERROR("the pointer is to u8, but the dtype is f32",
               from_blob(pixels.data(), {2}, {.dtype = DType::f32}));
  EXPECT_ERROR("integers of 4 bytes, but the dtype is f32", from_blob(counts.data(), {1}));
  EXPECT_ERROR("integers of 2 bytes, but the dtype is i32",
               from_blob(bits.data(), {1}, {.dtype = DType::i32}));
  EXPECT_TRUE(holds(from_blob(counts.data(), {1}, {.dtype = DType::i32}), {7}));
  EXPECT_TRUE(holds(from_blob(bits.data(), {2}, {.dtype = DType::f16}), {1, 2}));
  EXPECT_TRUE(holds(from_blob(std::as_bytes(std::span(counts)).data(), {1}, {.dtype = DType::i32}), {7}));

  struct Half {
    std::uint16_t bits;
  };
  alignas(4) const std::array<Half, 2> halves{{{0x3C00}, {0x4000}}};
  EXPECT_ERROR("objects of 2 bytes, which do not consist of f32", from_blob(halves.data(), {1}));
  const double rows[2][2] = {{1, 2}, {3, 4}};
  EXPECT_TRUE(holds(from_blob(rows, {2, 2}), {1, 2, 3, 4}));
}

TEST(FromBlob, TakesUntypedMemoryAndGivesGradients) {
  const std::vector<std::uint16_t> halves = {0x3C00, 0x4000};
  const T x = from_blob(static_cast<const void*>(halves.data()), {2}, {.dtype = DType::f16}).require_grad();
  EXPECT_TRUE(holds(sum(x * x).backward()[x], {2, 4}));
}

TEST(FromBlob, AnEmptyTensorNeedsNoAddress) {
  int releases = 0;
  const T x = from_blob(static_cast<float*>(nullptr), {2, 0},
                        {.release = [&] { ++releases; }, .device = device_named("general")});
  EXPECT_TRUE(holds(sum(x, 1), {0, 0}));
  EXPECT_EQ(releases, 1);
}

TEST(FromBlob, RefusesBadArgumentsWithoutReleasing) {
  const std::vector<double> values(4);
  const auto wrap = [&](const void* data, const Shape& shape, const std::optional<Shape>& strides = {}) {
    return from_blob(data, shape, {strides, [] { ADD_FAILURE() << "released"; }, DType::f64});
  };
  EXPECT_ERROR("from_blob: expected an address, got null", wrap(nullptr, {1}));
  EXPECT_ERROR("from_blob: expected an address that is a multiple of 8 for f64, got 0x",
               wrap(reinterpret_cast<const char*>(values.data()) + 4, {1}));
  EXPECT_ERROR("from_blob: ", wrap(values.data(), {-1}));
  EXPECT_ERROR("expected a stride for each axis of [2, 2], got [1]", wrap(values.data(), {2, 2}, Shape(1)));
  EXPECT_ERROR("expected strides that are not negative, got [-1]", wrap(values.data(), {2}, Shape(-1)));
  EXPECT_ERROR("spans more than 2^63 bytes", wrap(values.data(), {2, 2}, Shape(1LL << 59, 1LL << 59)));
  // As of a batch of one that was flipped.
  EXPECT_TRUE(holds(from_blob(values.data(), {1, 2}, {.strides = Shape(-2, 1)}), {0, 0}));
  sync(default_device());
}

}  // namespace
}  // namespace kiln::test
