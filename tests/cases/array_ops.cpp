// The functions of kiln/array.hpp.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using std::int64_t;

Tensors both(const ValuesAndIndices<Default>& picked) { return {picked.values, picked.indices}; }

Tensor<> index_put_of(A& a) {
  const auto indices = a.get<Tensors>("indices");
  return index_put(a.input(), {indices.begin(), indices.end()}, a.tensor("values"), a.flag("accumulate"));
}

Tensor<> scatter_reduce_of(A& a) {
  using R = ScatterReduction;
  const auto reduce = a.choice<R>(
      "reduce",
      {{"sum", R::sum}, {"prod", R::prod}, {"mean", R::mean}, {"amax", R::amax}, {"amin", R::amin}});
  return scatter_reduce(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("src"), reduce,
                        a.flag("include_self", true));
}

Tensor<> quantile_of(A& a) {
  using I = QuantileInterpolation;
  const QuantileOptions options{a.optional<int64_t>("dim"), a.flag("keepdim"),
                                a.choice<I>("interpolation", {{"linear", I::linear},
                                                              {"lower", I::lower},
                                                              {"higher", I::higher},
                                                              {"midpoint", I::midpoint},
                                                              {"nearest", I::nearest}})};
  return a.with_operand("q", [&](auto q) { return quantile(a.input(), q, options); });
}

Tensor<> tensordot_of(A& a) {
  if (!a.has("dims") || a.is<int64_t>("dims"))
    return tensordot(a.input(), a.tensor("other"), a.integer("dims", 2));
  const auto dims = a.get<std::vector<Shape>>("dims");
  return tensordot(a.input(), a.tensor("other"), dims.at(0), dims.at(1));
}

const Family array_ops{
    {"erfinv", [](A& a) { return erfinv(a.input()); }},
    {"lgamma", [](A& a) { return lgamma(a.input()); }},
    {"digamma", [](A& a) { return digamma(a.input()); }},
    {"frac", [](A& a) { return frac(a.input()); }},
    {"sinc", [](A& a) { return sinc(a.input()); }},
    {"trace", [](A& a) { return trace(a.input()); }},
    {"angle", [](A& a) { return angle(a.input()); }},
    {"conj", [](A& a) { return conj(a.input()); }},
    {"real", [](A& a) { return real(a.input()); }},
    {"imag", [](A& a) { return imag(a.input()); }},
    {"erfc", [](A& a) { return erfc(a.input()); }},
    {"xlogy", [](A& a) { return xlogy(a.input(), a.tensor("other")); }},
    {"hypot", [](A& a) { return hypot(a.input(), a.tensor("other")); }},
    {"copysign",
     [](A& a) { return a.with_operand("other", [&](auto other) { return copysign(a.input(), other); }); }},
    {"fmax", [](A& a) { return fmax(a.input(), a.tensor("other")); }},
    {"fmin", [](A& a) { return fmin(a.input(), a.tensor("other")); }},
    {"logit", [](A& a) { return logit(a.input(), a.optional<double>("eps")); }},
    {"nan_to_num",
     [](A& a) {
       return nan_to_num(a.input(), a.real("nan", 0), a.optional<double>("posinf"),
                         a.optional<double>("neginf"));
     }},
    {"isclose",
     [](A& a) {
       return isclose(a.input(), a.tensor("other"),
                      {a.real("rtol", 1e-5), a.real("atol", 1e-8), a.flag("equal_nan")});
     }},
    {"index_put", index_put_of},
    {"index_copy",
     [](A& a) { return index_copy(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("source")); }},
    {"index_fill",
     [](A& a) {
       return a.with_operand("value", [&](auto value) {
         return index_fill(a.input(), a.integer("dim"), a.tensor("index"), value);
       });
     }},
    {"masked_scatter", [](A& a) { return masked_scatter(a.input(), a.tensor("mask"), a.tensor("source")); }},
    {"scatter_reduce", scatter_reduce_of},
    {"take", [](A& a) { return take(a.input(), a.tensor("index")); }},
    {"take_along_dim",
     [](A& a) { return take_along_dim(a.input(), a.tensor("indices"), a.optional<int64_t>("dim")); }},
    {"isin", [](A& a) { return isin(a.tensor("elements"), a.tensor("test_elements"), a.flag("invert")); }},
    {"unbind", [](A& a) { return unbind(a.input(), a.integer("dim", 0)); }},
    {"diag", [](A& a) { return diag(a.input(), a.integer("diagonal", 0)); }},
    {"diag_embed",
     [](A& a) {
       return diag_embed(a.input(), a.integer("offset", 0), a.integer("dim1", -2), a.integer("dim2", -1));
     }},
    {"rot90", [](A& a) { return rot90(a.input(), a.integer("k", 1), a.sizes("dims", {0, 1})); }},
    {"movedim", [](A& a) { return movedim(a.input(), a.sizes("source"), a.sizes("destination")); }},
    {"median",
     [](A& a) {
       const bool keepdim = a.flag("keepdim");
       return a.has("dim") ? both(median(a.input(), a.integer("dim"), keepdim)) : Tensors{median(a.input())};
     }},
    {"nansum", [](A& a) { return nansum(a.input(), a.sizes("dim", {}), a.flag("keepdim")); }},
    {"nanmean", [](A& a) { return nanmean(a.input(), a.sizes("dim", {}), a.flag("keepdim")); }},
    {"quantile", quantile_of},
    {"kthvalue",
     [](A& a) { return both(kthvalue(a.input(), a.integer("k"), a.integer("dim", -1), a.flag("keepdim"))); }},
    {"count_nonzero", [](A& a) { return count_nonzero(a.input(), a.sizes("dim", {})); }},
    {"cummax", [](A& a) { return both(cummax(a.input(), a.integer("dim"))); }},
    {"cummin", [](A& a) { return both(cummin(a.input(), a.integer("dim"))); }},
    {"logcumsumexp", [](A& a) { return logcumsumexp(a.input(), a.integer("dim")); }},
    {"diff",
     [](A& a) {
       return diff(a.input(), a.integer("n", 1), a.integer("dim", -1), a.optional_tensor("prepend"),
                   a.optional_tensor("append"));
     }},
    {"histc",
     [](A& a) { return histc(a.input(), a.integer("bins", 100), a.real("min", 0), a.real("max", 0)); }},
    {"bincount",
     [](A& a) { return bincount(a.input(), a.optional_tensor("weights"), a.integer("minlength", 0)); }},
    {"tensordot", tensordot_of},
    {"cdist", [](A& a) { return cdist(a.tensor("x1"), a.tensor("x2"), a.real("p", 2)); }},
    {"normalize",
     [](A& a) { return normalize(a.input(), a.real("p", 2), a.integer("dim", 1), a.real("eps", 1e-12)); }},
    {"cosine_similarity",
     [](A& a) {
       return cosine_similarity(a.tensor("x1"), a.tensor("x2"), a.integer("dim", 1), a.real("eps", 1e-8));
     }},
};

}  // namespace
}  // namespace kiln::cases
