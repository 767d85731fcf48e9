// Linear algebra, Fourier transforms and function transforms.

#include <kiln/fft.hpp>
#include <kiln/linalg.hpp>

#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;
using T = Tensor<>;

double tiny_solves(std::int64_t count) {
  const T a = randn({count, 3, 3}) + 6 * eye(3);
  const T b = randn({count, 3});
  return time_each_result([&] { return linalg::solve(a, b); });
}

double tiny_svds(std::int64_t count) {
  const T a = randn({count, 3, 3});
  linalg::Svd<Default> all;
  return time_each_result([&] { return (all = linalg::svd(a)).s; });
}

double cholesky(std::int64_t size) {
  const T root = randn({size, size});
  const T a = matmul(root, root.mT()) + size * eye(size);
  return time_each_result([&] { return linalg::cholesky(a); });
}

double rffts(std::int64_t count) {
  const T signals = randn({count, 4096});
  return time_each_result([&] { return fft::rfft(signals); });
}

double per_sample_gradients(std::int64_t batch) {
  const std::vector<T> weights{randn({256, 784}) / 28, zeros({256}),          randn({256, 256}) / 16,
                               zeros({256}),           randn({10, 256}) / 16, zeros({10})};
  const auto loss = [](const std::vector<T>& w, const T& x, const T& label) {
    return cross_entropy(linear(relu(linear(relu(linear(x, w[0], w[1])), w[2], w[3])), w[4], w[5]), label);
  };
  const auto gradients_of = vmap(grad(loss), {.in_dims = {std::nullopt, 0, 0}});
  const T x = randn({batch, 784});
  const T labels = randint(10, {batch});
  std::vector<T> gradients;
  return time_each_result([&] {
    gradients.clear();
    return (gradients = gradients_of(weights, x, labels))[0];
  });
}

constexpr Workload workloads[] = {
    {"solve_3x3", timed<tiny_solves>, {1'000'000}, {1'000'000}, "{} systems"},
    {"svd_3x3", timed<tiny_svds>, {1'000'000}, {1'000'000}, "{} matrices"},
    {"cholesky", timed<cholesky>, {2048}, {2048}, "{} square"},
    {"rfft", timed<rffts>, {1024}, {16384}, "{} signals of 4096"},
    {"per_sample_gradients", timed<per_sample_gradients>, {64}, {512}, "batch {}"},
};
const Group group("science", workloads);

}  // namespace
}  // namespace bench
