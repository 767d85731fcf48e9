// Calls that would compile and do what nobody meant, were it not for their constraints.
#include <algorithm>
#include <array>

#include "kiln/kiln.hpp"

namespace kiln::test {

template <class Axis>
constexpr std::array takes_as_axis = {requires(Tensor<> x, Axis axis){max(x, axis);
}
, requires(Tensor<> x, Axis axis) { min(x, axis); }, requires(Tensor<> x, Axis axis) { argmax(x, axis); },
    requires(Tensor<> x, Axis axis) { argmin(x, axis); }, requires(Tensor<> x, Axis axis) { sort(x, axis); },
    requires(Tensor<> x, Axis axis) { argsort(x, axis); },
    requires(Tensor<> x, Axis axis) { topk(x, 1, axis); },
}
;
static_assert(std::ranges::count(takes_as_axis<int>, false) == 0);
static_assert(std::ranges::count(takes_as_axis<bool>, true) == 0);
static_assert(std::ranges::count(takes_as_axis<double>, true) == 0);

template <class Module>
constexpr std::array changes = {requires(Module & module){nn::load_state_dict(module, StateDict<>());
}
, requires(Module& module) { nn::train(module); }, requires(Module& module) { nn::eval(module); },
    requires(Module& module) { nn::freeze(module); }, requires(Module& module) { nn::unfreeze(module); },
    requires(Module& module) { nn::to(module, DType::f16); },
    requires(Module& module) { nn::quantize(module); },
    requires(Module& module) { nn::init::zeros(module.weight); },
}
;
static_assert(std::ranges::count(changes<nn::Linear<>>, false) == 0);
static_assert(std::ranges::count(changes<const nn::Linear<>>, true) == 0);

}  // namespace kiln::test
