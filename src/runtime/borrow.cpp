#include "runtime/borrow.hpp"

#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln {
namespace detail::runtime {
namespace {

class BorrowedBuffer final : public Buffer {
 public:
  BorrowedBuffer(std::byte* address, Releases& releases)
      : Buffer(address, Access::read_only), releases_(releases) {}
  ~BorrowedBuffer() override {
    if (release) releases_.add(std::move(release));
  }

  std::function<void()> release;

 private:
  Releases& releases_;
};

void check_address(std::string_view op, const std::byte* address, DType dtype) {
  if (address == nullptr) fail("{}: expected an address, got null", op);
  if (const auto number = std::bit_cast<std::uintptr_t>(address); number % size_of(dtype) != 0)
    fail("{}: expected an address that is a multiple of {} for {}, got {:#x}", op, size_of(dtype), dtype,
         number);
}

}  // namespace

Layout checked_layout(std::string_view op, const TensorSpec& spec, const std::optional<Shape>& strides) {
  check_spec(op, spec);
  Layout layout = Layout::dense(spec.shape);
  if (!strides) return layout;
  if (strides->rank() != spec.shape.rank())
    fail("{}: expected a stride for each axis of {}, got {}", op, spec.shape, *strides);

  auto room = std::numeric_limits<std::int64_t>::max() / static_cast<std::int64_t>(size_of(spec.dtype)) - 1;
  for (int axis = 0; axis < spec.shape.rank(); ++axis) {
    const std::int64_t stride = (*strides)[axis];
    // A stride that is never taken may be anything, and must not reach the arithmetic of views.
    const std::int64_t steps = spec.shape[axis] - 1;
    if (steps < 1) continue;
    if (stride < 0) fail("{}: expected strides that are not negative, got {}", op, *strides);
    if (stride > room / steps)
      fail("{}: {} with the strides {} spans more than 2^63 bytes", op, spec.shape, *strides);
    room -= stride * steps;
    layout.strides[axis] = stride;
  }
  return layout;
}

AnyTensor borrow_memory(std::string_view op, Executor& top, std::byte* address, const Layout& layout,
                        DType dtype, std::function<void()> release) {
  Engine& engine = engine_below(op, top);
  if (layout.shape.numel() == 0) {
    // Kernels are given an address even for what they do not read.
    AnyTensor empty = wrap_array(top, engine.allocate({layout.shape, dtype}, row_major(layout.shape.rank())));
    if (release) release();
    return empty;
  }
  check_address(op, address, dtype);
  engine.releases().poll();
  const auto buffer = Ref<BorrowedBuffer>::make(address, engine.releases());
  AnyTensor tensor = wrap_array(top, ArrayRef::make(buffer, layout, dtype));
  buffer->release = std::move(release);
  return tensor;
}

Blob Loan::lend(std::string_view op, const AnyTensor& tensor) {
  Engine& engine = engine_below(op, tensor.executor());
  if (thread_modes.trace != nullptr) {
    fail("capture: the function calls {}, which a replay could not repeat; return the tensor instead", op);
  }
  ArrayRef array = alias_of(unwrap_array(tensor).array());
  if (engine.faults().has_failed(array->checks)) engine.faults().throw_failures(array->checks);
  return Blob(
      std::make_shared<const Loan>(Loan{engine, std::move(array), engine.driver().mark_completion()}));
}

}  // namespace detail::runtime

detail::AnyTensor detail::from_blob(Executor& executor, const void* data, const TensorSpec& spec,
                                    const std::optional<Shape>& strides, std::function<void()> release) {
  constexpr std::string_view op = "from_blob";
  const Layout layout = runtime::checked_layout(op, spec, strides);
  auto* const address = static_cast<std::byte*>(const_cast<void*>(data));
  if (spec.shape.numel() > 0) {
    runtime::check_address(op, address, spec.dtype);
    runtime::Engine& engine = runtime::engine_below(op, executor);
    const std::size_t bytes = static_cast<std::size_t>(layout.reach() + 1) * size_of(spec.dtype);
    if (!engine.driver().can_read(address, bytes)) {
      fail("{}: expected memory that {} can read, got {} bytes at {:#x} that it cannot", op, engine.name(),
           bytes, std::bit_cast<std::uintptr_t>(address));
    }
  }
  return runtime::borrow_memory(op, executor, address, layout, spec.dtype, std::move(release));
}

Blob detail::to_blob(const AnyTensor& tensor) { return runtime::Loan::lend("to_blob", tensor); }

const void* Blob::data() const { return loan_->array->data(); }

DType Blob::dtype() const { return loan_->array->dtype(); }

Shape Blob::shape() const { return loan_->array->shape(); }

Shape Blob::strides() const { return loan_->array->strides(); }

bool Blob::is_ready() const { return !loan_->completion || loan_->completion->is_reached(); }

void Blob::wait() const {
  if (loan_->completion) loan_->completion->wait();
  // Reading the device's reports waits for all of its work, so only a blob that depends on one does it.
  if (loan_->array->checks.last != 0) loan_->engine.faults().throw_failures(loan_->array->checks);
}

}  // namespace kiln
