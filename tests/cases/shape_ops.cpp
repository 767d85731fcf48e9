// Views, joins, indexing and products.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using std::int64_t;

Tensors split_of(A& a) {
  const int64_t dim = a.integer("dim", 0);
  if (a.is<int64_t>("split_size")) return split(a.input(), a.integer("split_size"), dim);
  return split(a.input(), a.get<std::vector<int64_t>>("split_size"), dim);
}

Tensor<> repeat_interleave_of(A& a) {
  const std::optional dim = a.optional<int64_t>("dim");
  const std::optional output_size = a.optional<int64_t>("output_size");
  if (a.is<int64_t>("repeats")) return repeat_interleave(a.input(), a.integer("repeats"), dim);
  return repeat_interleave(a.input(), a.tensor("repeats"), dim, output_size);
}

const Family shape_ops{
    {"reshape", [](A& a) { return a.input().reshape(a.sizes("shape")); }},
    {"flatten", [](A& a) { return a.input().flatten(a.integer("start_dim", 0), a.integer("end_dim", -1)); }},
    {"squeeze",
     [](A& a) {
       // To PyTorch an empty list means no axis, and to Kiln all of them.
       const Axes dims = a.sizes("dim", {});
       return a.has("dim") && dims.rank() == 0 ? a.input() : a.input().squeeze(dims);
     }},
    {"unsqueeze", [](A& a) { return a.input().unsqueeze(a.integer("dim")); }},
    {"permute", [](A& a) { return a.input().permute(a.sizes("dims")); }},
    {"transpose", [](A& a) { return a.input().transpose(a.integer("dim0"), a.integer("dim1")); }},
    {"slice",
     [](A& a) {
       return a.input().slice(a.integer("dim", 0), a.optional<int64_t>("start"), a.optional<int64_t>("end"),
                              a.integer("step", 1));
     }},
    {"cat", [](A& a) { return cat(a.get<Tensors>("tensors"), a.integer("dim", 0)); }},
    {"stack", [](A& a) { return stack(a.get<Tensors>("tensors"), a.integer("dim", 0)); }},
    {"gather", [](A& a) { return gather(a.input(), a.integer("dim"), a.tensor("index")); }},
    {"index_select", [](A& a) { return index_select(a.input(), a.integer("dim"), a.tensor("index")); }},
    {"scatter_add",
     [](A& a) { return scatter_add(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("src")); }},
    {"scatter",
     [](A& a) {
       return a.with_operand("src", [&](auto source) {
         return scatter(a.input(), a.integer("dim"), a.tensor("index"), source);
       });
     }},
    {"index_add",
     [](A& a) {
       return index_add(a.input(), a.integer("dim"), a.tensor("index"), a.tensor("source"),
                        a.get<Scalar>("alpha", 1));
     }},
    {"slice_scatter",
     [](A& a) {
       return slice_scatter(a.input(), a.tensor("src"), a.integer("dim", 0), a.optional<int64_t>("start"),
                            a.optional<int64_t>("end"), a.integer("step", 1));
     }},
    {"one_hot", [](A& a) { return one_hot(a.input(), a.integer("num_classes", -1)); }},
    {"nonzero", [](A& a) { return nonzero(a.input()); }},
    {"masked_select", [](A& a) { return masked_select(a.input(), a.tensor("mask")); }},
    {"broadcast_to", [](A& a) { return broadcast_to(a.input(), a.sizes("shape")); }},
    {"narrow",
     [](A& a) {
       return narrow(a.input(), a.integer("dim"),
                     a.is<Tensor<>>("start") ? a.tensor("start").item<int64_t>() : a.integer("start"),
                     a.integer("length"));
     }},
    {"split", split_of},
    {"chunk", [](A& a) { return chunk(a.input(), a.integer("chunks"), a.integer("dim", 0)); }},
    {"diagonal",
     [](A& a) {
       return diagonal(a.input(), a.integer("offset", 0), a.integer("dim1", 0), a.integer("dim2", 1));
     }},
    {"unfold", [](A& a) { return a.input().unfold(a.integer("dim"), a.integer("size"), a.integer("step")); }},
    {"tril", [](A& a) { return tril(a.input(), a.integer("diagonal", 0)); }},
    {"triu", [](A& a) { return triu(a.input(), a.integer("diagonal", 0)); }},
    {"flip", [](A& a) { return flip(a.input(), a.sizes("dims")); }},
    {"roll", [](A& a) { return roll(a.input(), a.sizes("shifts"), a.sizes("dims", {})); }},
    {"tile", [](A& a) { return tile(a.input(), a.sizes("dims")); }},
    {"repeat_interleave", repeat_interleave_of},
    {"outer", [](A& a) { return outer(a.input(), a.tensor("other")); }},
    {"einsum", [](A& a) { return einsum(a.get<std::string>("equation"), a.get<Tensors>("operands")); }},
    {"matmul", [](A& a) { return matmul(a.input(), a.tensor("other")); }},
};

}  // namespace
}  // namespace kiln::cases
