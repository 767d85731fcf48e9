// Views, joins and indexing.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using std::int64_t;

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
    {"matmul", [](A& a) { return matmul(a.input(), a.tensor("other")); }},
};

}  // namespace
}  // namespace kiln::cases
