// Linear algebra and Fourier transforms.
#include "cases/table.hpp"
#include "kiln/fft.hpp"
#include "kiln/linalg.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using std::int64_t;

Tensors slogdet_of(A& a) {
  const auto [sign, logabsdet] = linalg::slogdet(a.input());
  return {sign, logabsdet};
}

Tensor<> matrix_norm_of(A& a) {
  const linalg::NormOrder order = a.is<double>("ord") ? linalg::NormOrder(a.get<double>("ord"))
                                                      : a.get<std::string>("ord", "fro").c_str();
  return linalg::matrix_norm(a.input(), order, a.sizes("dim", {-2, -1}), a.flag("keepdim"));
}

fft::Norm norm_of(A& a) {
  return a.choice<fft::Norm>(
      "norm",
      {{"backward", fft::Norm::backward}, {"forward", fft::Norm::forward}, {"ortho", fft::Norm::ortho}});
}

Op along_one(auto transform) {
  return [transform](A& a) {
    return transform(a.input(), a.optional<int64_t>("n"), a.integer("dim", -1), norm_of(a));
  };
}

Op along_several(auto transform) {
  return [transform](A& a) { return transform(a.input(), a.sizes("s", {}), a.sizes("dim", {}), norm_of(a)); };
}

const Family science_ops{
    {"linalg.inv", [](A& a) { return linalg::inv(a.input()); }},
    {"linalg.det", [](A& a) { return linalg::det(a.input()); }},
    {"linalg.svdvals", [](A& a) { return linalg::svdvals(a.input()); }},
    {"matrix_exp", [](A& a) { return linalg::matrix_exp(a.input()); }},
    {"linalg.slogdet", slogdet_of},
    {"linalg.vector_norm",
     [](A& a) {
       return linalg::vector_norm(a.input(), a.real("ord", 2), a.sizes("dim", {}), a.flag("keepdim"));
     }},
    {"linalg.matrix_norm", matrix_norm_of},
    {"linalg.cross", [](A& a) { return linalg::cross(a.input(), a.tensor("other"), a.integer("dim", -1)); }},
    {"linalg.solve", [](A& a) { return linalg::solve(a.tensor("A"), a.tensor("B"), a.flag("left", true)); }},
    {"linalg.solve_triangular",
     [](A& a) {
       return linalg::solve_triangular(a.tensor("A"), a.tensor("B"), a.flag("upper"), a.flag("left", true),
                                       a.flag("unitriangular"));
     }},
    {"linalg.cholesky", [](A& a) { return linalg::cholesky(a.input(), a.flag("upper")); }},
    {"linalg.eigvalsh",
     [](A& a) { return linalg::eigvalsh(a.input(), a.choice<bool>("UPLO", {{"L", false}, {"U", true}})); }},
    {"fft.fft", along_one(fft::fft<Default>)},
    {"fft.fftn", along_several(fft::fftn<Default>)},
    {"fft.ifft", along_one(fft::ifft<Default>)},
    {"fft.ifftn", along_several(fft::ifftn<Default>)},
    {"fft.rfft", along_one(fft::rfft<Default>)},
    {"fft.rfftn", along_several(fft::rfftn<Default>)},
    {"fft.irfft", along_one(fft::irfft<Default>)},
    {"fft.irfftn", along_several(fft::irfftn<Default>)},
};

}  // namespace
}  // namespace kiln::cases
