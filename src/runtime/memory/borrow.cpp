#include "runtime/memory/borrow.hpp"

#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/complex.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln {
namespace detail::runtime {
namespace {

class BorrowedBuffer final : public Allocation {
 public:
  BorrowedBuffer(std::byte* address, Releases& releases)
      : Allocation(address, Access::read_only), releases_(releases) {}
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

/// Waits for the copy, since the application may write to its memory as soon as it has the tensor.
ArrayRef copy_of(std::string_view op, Engine& engine, const Array& borrowed) {
  if (thread_modes.trace != nullptr) {
    fail(
        "capture: the function calls {}, whose copy a replay could not repeat; pass the tensor as an "
        "argument",
        op);
  }
  ArrayRef copy = engine.clone(borrowed);
  if (const std::unique_ptr<Completion> copied = engine.driver().mark_completion()) copied->wait();
  return copy;
}

/// Also gives axes of size 1 their canonical row-major strides.
ArrayRef in_row_major_order(Engine& engine, const ArrayRef& array) {
  const ArrayRef dense = engine.densify(array, row_major(array->shape().rank()), array->dtype());
  Layout layout = Layout::dense(dense->shape());
  layout.offset = dense->layout().offset;
  ArrayRef view = view_of(*dense, layout);
  view->checks = array->checks;
  return view;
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
    // The stride of an axis of size 0 or 1 may be anything, and must not reach the arithmetic of views.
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
    // Kernels need a valid address even for an empty tensor.
    AnyTensor empty = wrap_array(top, engine.allocate({layout.shape, dtype}, row_major(layout.shape.rank())));
    if (release) release();
    return empty;
  }
  check_address(op, address, dtype);
  engine.releases().poll();
  const auto buffer = Ref<BorrowedBuffer>::make(address, engine.releases());
  ArrayRef array = ArrayRef::make(buffer, layout, dtype);
  if (!release) return wrap_array(top, copy_of(op, engine, *array));
  AnyTensor tensor = wrap_array(top, std::move(array));
  buffer->release = std::move(release);
  return tensor;
}

Blob SharedArray::to_blob(std::string_view op, const AnyTensor& tensor, const ToBlobOptions& options) {
  Engine& engine = engine_below(op, tensor.executor());
  if (thread_modes.trace != nullptr) {
    fail("capture: the function calls {}, which a replay could not repeat; return the tensor instead", op);
  }
  const bool is_pairs = is_complex(tensor.dtype());
  const AnyTensor reals = is_pairs ? view_as_real(flatten(tensor, 0, -1)) : tensor;
  ArrayRef array = alias_of(unwrap_array(reals).array());
  if (engine.faults().has_failed(array->checks)) engine.faults().throw_failures(array->checks);
  if (!options.keep_strides || is_pairs) array = in_row_major_order(engine, array);
  if (is_pairs) {
    // This array only describes the memory, and no op sees it.
    const ArrayRef pairs = array->layout().offset == 0 ? array : engine.clone(*array);
    const CheckRange checks = array->checks;
    array = ArrayRef::make(pairs->buffer(), Layout::dense(tensor.shape()), tensor.dtype());
    array->checks = checks;
  }
  return Blob(std::make_shared<const SharedArray>(
      SharedArray{engine, std::move(array), engine.driver().mark_completion()}));
}

}  // namespace detail::runtime

DType detail::blob_dtype(const Pointee& pointee, std::optional<DType> wanted) {
  constexpr std::string_view cure = "to read the same bytes as another dtype, pass a `const void*`";
  const DType dtype = wanted.value_or(pointee.dtype);
  if (is_complex(pointee.dtype)) {
    if (!wanted || real_type(dtype) != real_type(pointee.dtype)) {
      fail("from_blob: the pointer is to complex numbers, so name the dtype: {}, or {} for their parts",
           pointee.dtype, real_type(pointee.dtype));
    }
    return dtype;
  }
  if (pointee.kind == Pointee::Kind::element && dtype != pointee.dtype) {
    fail(
        "from_blob: the pointer is to {}, but the dtype is {}; to convert, leave the dtype out and call "
        "`to`; {}",
        pointee.dtype, dtype, cure);
  }
  // Half types have no C++ type, so their bits are kept in integers.
  const bool holds_integers = !is_floating(real_type(dtype)) || is_half(dtype);
  if (pointee.kind == Pointee::Kind::integers && !(holds_integers && size_of(dtype) == pointee.bytes)) {
    fail(
        "from_blob: the pointer is to integers of {} bytes, but the dtype is {}; name a dtype of their size; "
        "{}",
        pointee.bytes, dtype, cure);
  }
  if (pointee.bytes % size_of(dtype) != 0) {
    fail("from_blob: the pointer is to objects of {} bytes, which do not consist of {}; name their dtype; {}",
         pointee.bytes, dtype, cure);
  }
  return dtype;
}

detail::AnyTensor detail::from_blob(Executor& executor, const void* data, const TensorSpec& spec,
                                    const std::optional<Shape>& strides, std::function<void()> release) {
  constexpr std::string_view op = "from_blob";
  const Layout layout = runtime::checked_layout(op, spec, strides);
  if (is_complex(spec.dtype)) {
    Shape doubled;
    for (const std::int64_t stride : layout.strides) doubled.push_back(2 * stride);
    return view_as_complex(from_blob(executor, data, {concat_shapes(spec.shape, 2), real_type(spec.dtype)},
                                     concat_shapes(doubled, 1), std::move(release)));
  }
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

Blob detail::to_blob(const AnyTensor& tensor, const ToBlobOptions& options) {
  return runtime::SharedArray::to_blob("to_blob", tensor, options);
}

const void* Blob::data() const { return shared_->array->data(); }

DType Blob::dtype() const { return shared_->array->dtype(); }

Shape Blob::shape() const { return shared_->array->shape(); }

Shape Blob::strides() const { return shared_->array->strides(); }

bool Blob::is_ready() const { return !shared_->completion || shared_->completion->is_reached(); }

void Blob::wait() const {
  if (shared_->completion) shared_->completion->wait();
  // Reading the fault log waits for the whole device, so only a blob that depends on a check does so.
  if (shared_->array->checks.last != 0) shared_->engine.faults().throw_failures(shared_->array->checks);
}

}  // namespace kiln
