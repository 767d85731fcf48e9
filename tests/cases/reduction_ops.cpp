// Reductions, scans and sorts.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using T = Tensor<>;
using std::int64_t;

Op reduction(T (*function)(T, const Axes&, bool)) {
  return [function](A& a) { return function(a.input(), a.sizes("dim", {}), a.flag("keepdim")); };
}

/// To PyTorch's `all` and `any` an empty list means no axis, and to Kiln all of them.
Op test(T (*function)(T, const Axes&, bool)) {
  return [function](A& a) {
    const bool keepdim = a.flag("keepdim");
    const Axes dims = a.sizes("dim", {});
    if (a.has("dim") && dims.rank() == 0) return function(a.input().unsqueeze(0), 0, false);
    return function(a.input(), dims, keepdim);
  };
}

Op spread(T (*function)(T, const Axes&, const VarianceOptions&)) {
  return [function](A& a) {
    const double correction = a.real("correction", a.flag("unbiased", true) ? 1 : 0);
    return function(a.input(), a.sizes("dim", {}), {correction, a.flag("keepdim")});
  };
}

Tensors both(const ValuesAndIndices<Default>& picked) { return {picked.values, picked.indices}; }

const Family reduction_ops{
    {"sum", reduction(sum)},
    {"mean", reduction(mean)},
    {"prod", reduction(prod)},
    {"amax", reduction(amax)},
    {"amin", reduction(amin)},
    {"logsumexp", reduction(logsumexp)},
    {"all", test(all)},
    {"any", test(any)},
    {"var", spread(var)},
    {"std", spread(kiln::std)},
    {"argmax", [](A& a) { return argmax(a.input(), a.optional<int64_t>("dim"), a.flag("keepdim")); }},
    {"argmin", [](A& a) { return argmin(a.input(), a.optional<int64_t>("dim"), a.flag("keepdim")); }},
    {"max",
     [](A& a) {
       return a.has("dim") ? both(max(a.input(), a.integer("dim"), a.flag("keepdim")))
                           : Tensors{max(a.input())};
     }},
    {"min",
     [](A& a) {
       return a.has("dim") ? both(min(a.input(), a.integer("dim"), a.flag("keepdim")))
                           : Tensors{min(a.input())};
     }},
    {"cumsum", [](A& a) { return cumsum(a.input(), a.integer("dim")); }},
    {"cumprod", [](A& a) { return cumprod(a.input(), a.integer("dim")); }},
    {"argsort", [](A& a) { return argsort(a.input(), a.integer("dim", -1), a.flag("descending")); }},
    // Kiln's results are always stable and sorted, which suits either value of those two flags.
    {"sort",
     [](A& a) {
       a.flag("stable");
       return both(sort(a.input(), a.integer("dim", -1), a.flag("descending")));
     }},
    {"topk",
     [](A& a) {
       a.flag("sorted");
       return both(topk(a.input(), a.integer("k"), a.integer("dim", -1), a.flag("largest", true)));
     }},
};

}  // namespace
}  // namespace kiln::cases
