#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail {

/// A host copy of a tensor, from which rows of its first axis are read. Copies share the elements.
class HostRows {
 public:
  /// `op` names the dataset in errors, and must be a string literal.
  HostRows(std::string_view op, HostData data);

  std::int64_t size() const { return data_->spec.shape[0]; }
  const TensorSpec& spec() const { return data_->spec; }
  void require_size_of(const HostRows& other) const;

  /// Uploads row `first` without axis 0, or `count` rows with it. The dtype defaults to the stored one.
  AnyTensor cut(Executor& executor, std::int64_t first, std::optional<std::int64_t> count = {},
                std::optional<DType> dtype = {}) const;

 private:
  std::string_view op_;
  std::shared_ptr<const HostData> data_;
};

}  // namespace detail

/// Sample `i` is position `i` of the first axis of each of the tensors, which it copies to the host.
template <class B, std::size_t Count>
class TensorDataset {
 public:
  template <std::same_as<Tensor<B>>... Rest>
  explicit TensorDataset(const Tensor<B>& first, const Rest&... rest)
      : rows_{rows_of(first), rows_of(rest)...} {
    for (const detail::HostRows& rows : rows_) rows.require_size_of(rows_[0]);
  }

  std::int64_t size() const { return rows_[0].size(); }

  std::array<Tensor<B>, Count> get(std::int64_t index) const {
    std::array<Tensor<B>, Count> sample;
    for (std::size_t i = 0; i < Count; ++i)
      sample[i] = detail::typed<B>(rows_[i].cut(detail::executor_at<B>({}), index));
    return sample;
  }

 private:
  static detail::HostRows rows_of(const Tensor<B>& tensor) {
    return {"TensorDataset", detail::download(detail::erase(tensor))};
  }

  std::array<detail::HostRows, Count> rows_;
};

template <class B, class... Rest>
TensorDataset(Tensor<B>, Rest...) -> TensorDataset<B, 1 + sizeof...(Rest)>;

}  // namespace kiln
