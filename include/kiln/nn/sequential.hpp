#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/nn/module.hpp"

namespace kiln {
namespace detail {

template <class F, class B>
concept LayerOn = std::is_invocable_r_v<Tensor<B>, const F&, Tensor<B>>;

/// Layers of any types, which are named by their positions alone.
template <class B>
struct Layers {
  using value_type = nn::Parameter<B>;  // For `BackendOf`.

  struct Layer {
    virtual ~Layer() = default;
    virtual std::unique_ptr<Layer> copy() const = 0;
    /// Returns false if the two layers differ in type, or the type is not assignable.
    virtual bool assign(const Layer& other) = 0;
    virtual Tensor<B> call(Tensor<B> x) const = 0;
    virtual void list_in(Inventory& inventory, const std::string& path) const = 0;
  };

  template <class F>
  struct Holder final : Layer {
    explicit Holder(F given) : layer(std::move(given)) {}

    std::unique_ptr<Layer> copy() const override { return std::make_unique<Holder>(layer); }
    bool assign(const Layer& other) override {
      if constexpr (std::is_copy_assignable_v<F>) {
        if (const auto* const same = dynamic_cast<const Holder*>(&other)) {
          layer = same->layer;
          return true;
        }
      }
      return false;
    }
    Tensor<B> call(Tensor<B> x) const override { return layer(std::move(x)); }
    void list_in(Inventory& inventory, const std::string& path) const override {
      if constexpr (nn::Module<F>) {
        inventory.add<B>(layer, path);
      } else {
        inventory.add_copied_by([this] { static_cast<void>(F(layer)); }, path);
      }
    }

    F layer;
  };

  Layers() = default;
  Layers(const Layers& other) { *this = other; }
  Layers(Layers&&) noexcept = default;
  /// Layers that match keep their cells, as the fields of any module do.
  Layers& operator=(const Layers& other) {
    if (this == &other) return *this;
    all.resize(other.all.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!all[i] || !all[i]->assign(*other.all[i])) all[i] = other.all[i]->copy();
    }
    return *this;
  }
  Layers& operator=(Layers&&) noexcept = default;
  ~Layers() = default;

  void list_in(Inventory& inventory, const std::string& path) const {
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i]->list_in(inventory, child_path(path, std::to_string(i)));
  }

  std::vector<std::unique_ptr<Layer>> all;
};

[[noreturn]] void refuse_layer(std::size_t index, std::size_t count);

}  // namespace detail

namespace nn {

/// Layers that run one after the other, and are named "0", "1" and so on. A layer is a module, or any
/// function, from a tensor to a tensor. The parameters that a function holds by value are numbered, as "1.0".
///
///     nn::Sequential<> net{nn::Linear<>{4, 8}, nn::Relu{}, nn::Linear<>{8, 1}};
template <class B = Default>
class Sequential {
  detail::Layers<B> layers_;

 public:
  KILN_MODULE(layers_);

  Sequential() = default;
  template <detail::LayerOn<B> First, detail::LayerOn<B>... Rest>
    requires(sizeof...(Rest) > 0 || !std::derived_from<First, Sequential>)
  Sequential(First first, Rest... rest) {
    push_back(std::move(first));
    (push_back(std::move(rest)), ...);
  }

  template <detail::LayerOn<B> F>
  void push_back(F layer) {
    layers_.all.push_back(std::make_unique<Holder<F>>(std::move(layer)));
  }

  std::size_t size() const { return layers_.all.size(); }

  /// The layer at `index`. An `Error` if it is not an `F`.
  template <class F>
  F& at(std::size_t index) {
    auto* const holder = index < size() ? dynamic_cast<Holder<F>*>(layers_.all[index].get()) : nullptr;
    if (holder == nullptr) detail::refuse_layer(index, size());
    return holder->layer;
  }
  template <class F>
  const F& at(std::size_t index) const {
    return const_cast<Sequential&>(*this).template at<F>(index);
  }

  Tensor<B> operator()(Tensor<B> x) const {
    for (const auto& layer : layers_.all) x = layer->call(std::move(x));
    return x;
  }

 private:
  template <class F>
  using Holder = typename detail::Layers<B>::template Holder<F>;
};

}  // namespace nn
}  // namespace kiln
