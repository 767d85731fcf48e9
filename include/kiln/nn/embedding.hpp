#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/functional/embedding_bag.hpp"
#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/embeddings.hpp"

namespace kiln::nn {

/// The first four fields mean the same as in the function `embedding`.
template <class B = Default>
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};
  std::optional<double> max_norm = {};
  double norm_type = 2;
  bool scale_grad_by_freq = false;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// A learned table [num_embeddings, embedding_dim]. It starts standard normal, with zeros in the padding row.
template <class B = Default>
class Embedding {
  kiln::EmbeddingOptions options_;

 public:
  Parameter<B> weight;
  KILN_MODULE(weight);

  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions<B>& options = {})
      : options_{options.padding_idx, options.max_norm, options.norm_type, options.scale_grad_by_freq},
        weight(detail::make_parameter<B>(
            detail::Maker::of<B>("Embedding", options).constant({num_embeddings, embedding_dim}, 0))) {
    detail::init_embedding(detail::cell_of(weight), options.padding_idx);
  }

  Tensor<B> operator()(Tensor<B> indices) const {
    return embedding(std::move(indices), weight.value(), options_);
  }
};

/// The first three fields mean the same as in the function `embedding_bag`.
template <class B = Default>
struct EmbeddingBagOptions {
  BagMode mode = BagMode::mean;
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = {};
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `embedding_bag` with a learned table, which starts like that of `Embedding`.
template <class B = Default>
class EmbeddingBag {
  kiln::EmbeddingBagOptions options_;

 public:
  Parameter<B> weight;
  KILN_MODULE(weight);

  EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim,
               const EmbeddingBagOptions<B>& options = {})
      : options_{options.mode, options.include_last_offset, options.padding_idx},
        weight(Embedding<B>(
                   num_embeddings, embedding_dim,
                   {.padding_idx = options.padding_idx, .device = options.device, .dtype = options.dtype})
                   .weight) {}

  Tensor<B> operator()(const Tensor<B>& indices, const Tensor<B>& offsets = {},
                       const Tensor<B>& per_sample_weights = {}) const {
    return embedding_bag(indices, weight.value(), offsets, options_, per_sample_weights);
  }
};

}  // namespace kiln::nn
