#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/core/fwd.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/ops/functions.hpp"
#include "kiln/ops/indexing.hpp"
#include "kiln/tensor/backward_options.hpp"

namespace kiln {

namespace detail {

/// The only access between `Tensor<B>` and its type-erased form.
struct TensorAccess {
  template <class B>
  static AnyTensor& any(Tensor<B>& tensor) {
    return tensor.any_;
  }
  template <class B>
  static const AnyTensor& any(const Tensor<B>& tensor) {
    return tensor.any_;
  }
  /// Like `typed`, for the result of a function that may return its input.
  template <class B>
  static Tensor<B> wrap(AnyTensor result) {
    return Tensor<B>::wrap(std::move(result));
  }
};

template <class B>
AnyTensor erase(Tensor<B>&& tensor) {
  return std::move(TensorAccess::any(tensor));
}
template <class B>
const AnyTensor& erase(const Tensor<B>& tensor) {
  return TensorAccess::any(tensor);
}

/// `erase` with the `Autocast` cast: down to the autocast dtype, or up to f32. Both move from the tensor.
template <class B>
AnyTensor take_cast_down(Tensor<B>& tensor) {
  return cast_down(erase(std::move(tensor)));
}
template <class B>
AnyTensor take_cast_up(Tensor<B>& tensor) {
  return cast_up(erase(std::move(tensor)));
}

template <class B>
Tensor<B> typed(AnyTensor any) {
  Tensor<B> tensor;
  TensorAccess::any(tensor) = std::move(any);
  return tensor;
}

void require_one_element(const AnyTensor& tensor);
/// The tensor's values on `target`: shared if both are on one physical device, else copied through the host.
AnyTensor transfer(const AnyTensor& tensor, Executor& target);
std::string describe(const AnyTensor& tensor, bool requires_grad);

}  // namespace detail

/// An array of up to `max_rank` axes on a device of backend `B`.
///
/// A tensor is a value. Copies and views share memory, but nothing can change one tensor through another:
/// `x += y` gives `x` a new value. Ops take tensors by value, so that one that holds the last reference can
/// reuse the memory.
template <class B>
class [[nodiscard]] Tensor {
  static_assert(detail::check_backend<B>());

 public:
  using Device = typename B::Device;

  /// An undefined tensor. As an optional argument, such as a bias, it means none; other uses are an `Error`.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Only a variable can be assigned to. `x[0] = y` would change a temporary and leave `x` as it is.
  Tensor& operator=(Tensor other) & noexcept {
    // In a swap, both variables have been moved from before they are assigned to.
    (any_.defined() ? any_ : other.any_).note_reassignment();
    any_ = std::move(other.any_);
    return *this;
  }
  ~Tensor() = default;

  bool defined() const { return any_.defined(); }

  Shape shape() const { return any_.shape(); }
  DType dtype() const { return any_.dtype(); }
  Device device() const { return static_cast<const detail::ExecutorFor<B>&>(any_.executor()).device(); }
  int rank() const { return any_.rank(); }
  /// The size of one axis; a negative `dim` counts from the end.
  std::int64_t size(std::int64_t dim) const { return detail::size(any_, dim); }
  std::int64_t numel() const { return any_.shape().numel(); }

  /// The only element, converted to `T`. Waits for the device.
  template <AnyElement T>
  T item() const {
    detail::require_one_element(any_);
    T value{};
    detail::download(any_, dtype_of<T>, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// The elements in row-major order, converted to `T`. Waits for the device.
  template <AnyElement T>
  std::vector<T> to_vector() const {
    // std::vector<bool> has no bytes to write to.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    std::vector<Stored> values = detail::host_vector<Stored>(static_cast<std::size_t>(numel()));
    detail::download(any_, dtype_of<T>, std::as_writable_bytes(std::span(values)));
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The elements converted. A real becomes an integer by truncation; NaN becomes 0.
  Tensor to(DType dtype) const { return wrap(detail::cast(any_, dtype)); }

  /// A copy on another device, or the tensor itself if it is there. Gradients flow back across the copy.
  Tensor to(const Device& device) const {
    detail::Executor& target = detail::executor<B>(device);
    if (&target == &any_.executor()) return wrap(any_);
    if constexpr (Differentiable<B>) return wrap(detail::GraphOf<B>::transfer(any_, target));
    return wrap(detail::transfer(any_, target));
  }

  // Views. None copies, except a reshape that the strides cannot express.

  /// The same elements under another shape. One size may be -1, for whatever is left.
  Tensor reshape(const Shape& shape) const { return wrap(detail::reshape(any_, shape)); }
  /// The axes from `start_dim` to `end_dim`, both included, merged into one.
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const {
    return wrap(detail::flatten(any_, start_dim, end_dim));
  }
  /// Without those of `dims` that have size 1; with no `dims`, without all such axes.
  Tensor squeeze(const Axes& dims = {}) const { return wrap(detail::squeeze(any_, dims)); }
  /// With a new axis of size 1 at `dim`.
  Tensor unsqueeze(std::int64_t dim) const { return wrap(detail::unsqueeze(any_, dim)); }
  /// Axis `i` of the result is axis `dims[i]`.
  Tensor permute(const Axes& dims) const { return wrap(detail::permute(any_, dims)); }
  /// With two axes swapped.
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const {
    return wrap(detail::transpose(any_, dim0, dim1));
  }
  /// With the last two axes swapped, which for `t` must be all that there are, or fewer.
  Tensor mT() const { return transpose(-2, -1); }  // NOLINT(readability-identifier-naming): PyTorch's name.
  Tensor t() const { return wrap(detail::matrix_transpose(any_)); }
  /// With axis `dim` split into `sizes`, of which one may be -1.
  Tensor unflatten(std::int64_t dim, const Shape& sizes) const {
    return wrap(detail::unflatten(any_, dim, sizes));
  }
  /// `reshape` and `expand` to the shape of `other`.
  Tensor reshape_as(const Tensor& other) const { return reshape(other.shape()); }
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  /// Broadcast to `shape`, in which -1 keeps a size.
  Tensor expand(const Shape& shape) const { return wrap(detail::expand(any_, shape)); }
  /// Python's `start:end:step` along `dim`: bounds may be negative, left out or past the end.
  Tensor slice(std::int64_t dim, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> end = {},
               std::int64_t step = 1) const {
    return wrap(detail::slice(any_, dim, start, end, step));
  }
  /// Position `index` of axis `dim`, without that axis.
  Tensor select(std::int64_t dim, std::int64_t index) const { return wrap(detail::select(any_, dim, index)); }
  /// The windows of `size` positions of axis `dim`, `step` apart, each along a new last axis. Windows that
  /// overlap or leave gaps are copies.
  Tensor unfold(std::int64_t dim, std::int64_t size, std::int64_t step) const {
    return wrap(detail::unfold(any_, dim, size, step));
  }

  /// Indexing by NumPy's rules: `x[2]`, `x[{Slice{1, -1}, ellipsis, 0}]`, `x[{rows, columns}]`, `x[x > 0]`.
  /// The result is a view unless there is a tensor or a negative step. A mask waits for the device to learn
  /// its count. `index_put` replaces what this selects.
  Tensor operator[](std::initializer_list<Subscript> subscripts) const {
    return wrap(detail::subscript(any_, subscripts));
  }
  Tensor operator[](const Subscript& subscript) const { return (*this)[{subscript}]; }

  // Gradients.

  /// Whether `backward` can reach a leaf from this tensor.
  bool requires_grad() const {
    if constexpr (Differentiable<B>) return detail::GraphOf<B>::is_tracked(any_);
    return false;
  }

  /// The same values as a leaf whose gradient `backward` returns. A tracked tensor returns itself.
  Tensor require_grad() const
    requires Differentiable<B>
  {
    return detail::typed<B>(detail::GraphOf<B>::require_grad(any_));
  }

  /// This tracked tensor, whose gradient `backward` returns from now on although it is not a leaf.
  const Tensor& retain_grad() const&
    requires Differentiable<B>
  {
    detail::GraphOf<B>::retain_grad(any_);
    return *this;
  }
  Tensor retain_grad() &&
    requires Differentiable<B>
  {
    return retain_grad();
  }

  /// The same values without their history.
  Tensor detach() const {
    if constexpr (Differentiable<B>) return detail::typed<B>(detail::GraphOf<B>::detach(any_));
    return detail::typed<B>(detail::without_derivatives(any_));
  }

  /// The `Gradients` of this one-element tensor with respect to the leaves that it was computed from.
  [[nodiscard]] auto backward(const BackwardOptions& options = {}) const
    requires Differentiable<B>
  {
    return detail::GraphOf<B>::backward(any_, nullptr, options);
  }

  /// The `Gradients` of `sum(*this * gradient)`, with `gradient` held constant.
  [[nodiscard]] auto backward(const Tensor& gradient, const BackwardOptions& options = {}) const
    requires Differentiable<B>
  {
    return detail::GraphOf<B>::backward(any_, &gradient.any_, options);
  }

 private:
  friend struct detail::TensorAccess;

  /// An op that has nothing to do returns its input, whose history must not outlast a `NoGrad`.
  static Tensor wrap(detail::AnyTensor result) {
    if constexpr (Differentiable<B>) {
      if (!detail::GraphOf<B>::is_recording()) result = detail::GraphOf<B>::unrecorded(result);
    }
    return detail::typed<B>(std::move(result));
  }

  detail::AnyTensor any_;
};

/// The elements, the dtype and the device. A tensor of over 1,000 elements shows only the ends of each axis.
template <class B>
std::string to_string(const Tensor<B>& tensor) {
  return tensor.defined() ? detail::describe(detail::erase(tensor), tensor.requires_grad())
                          : "tensor(undefined)";
}

template <class B>
std::ostream& operator<<(std::ostream& stream, const Tensor<B>& tensor) {
  return stream << to_string(tensor);
}

}  // namespace kiln
