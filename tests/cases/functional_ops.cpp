// The functions of kiln/functional.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using std::int64_t;

Tensor<> instance_norm_of(A& a) {
  const auto statistic = [&](std::string_view name) {
    return a.has(name) ? detail::RunningStatistic(Cell(a.tensor(name))) : detail::RunningStatistic<Default>();
  };
  return instance_norm(a.input(), statistic("running_mean"), statistic("running_var"),
                       a.optional_tensor("weight"), a.optional_tensor("bias"),
                       {a.flag("use_input_stats", true), a.real("momentum", 0.1), a.real("eps", 1e-5)});
}

const Family functional_ops{
    {"ctc_loss",
     [](A& a) {
       return ctc_loss(log_softmax(a.tensor("logits"), -1), a.tensor("targets"), a.tensor("input_lengths"),
                       a.tensor("target_lengths"),
                       {a.integer("blank", 0), reduction_of(a), a.flag("zero_infinity")});
     }},
    {"binary_cross_entropy",
     [](A& a) {
       return binary_cross_entropy(a.input(), a.tensor("target"),
                                   {a.optional_tensor("weight"), reduction_of(a)});
     }},
    {"F.unfold",
     [](A& a) {
       return unfold(a.input(), a.sizes("kernel_size"),
                     {a.sizes("dilation", 1), a.sizes("padding", 0), a.sizes("stride", 1)});
     }},
    {"adaptive_max_pool2d", [](A& a) { return adaptive_max_pool2d(a.input(), a.sizes("output_size")); }},
    {"instance_norm", instance_norm_of},
};

}  // namespace
}  // namespace kiln::cases
