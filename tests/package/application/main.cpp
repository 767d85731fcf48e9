// An application that knows Kiln only by its targets and its public headers.

#include <cmath>
#include <iostream>
#include <kiln/cpu.hpp>
#include <kiln/kiln.hpp>
#include <string_view>

static_assert(std::string_view(INHERITED_FLAGS).empty(), "the package passes on flags: " INHERITED_FLAGS);

#if defined(FMT_VERSION) || defined(EIGEN_WORLD_VERSION) || defined(ZLIB_VERSION) || defined(CUDA_VERSION)
#error "a public header includes one of Kiln's dependencies"
#endif

namespace {

bool multiplies_on_a_named_backend() {
  const auto a = kiln::tensor<kiln::Cpu>({{1.f, 2.f}, {3.f, 4.f}});
  return sum(matmul(a, a)).item<float>() == 54.f;
}

bool fits_a_line_on_the_default_device() {
  kiln::nn::Linear<> line{1, 1};
  kiln::optim::Sgd optimizer(kiln::nn::parameters(line), {.lr = 0.3});
  const kiln::Tensor<> x = kiln::tensor({{-1.f}, {0.f}, {1.f}});
  for (int step = 0; step < 50; ++step) optimizer.step(mse_loss(line(x), 3 * x + 1).backward());
  return std::abs(line.weight.value().item<float>() - 3.f) < 1e-3f;
}

}  // namespace

int main() try {
  const bool multiplies = multiplies_on_a_named_backend();
  const bool fits = fits_a_line_on_the_default_device();
  std::cout << std::boolalpha << "multiplies: " << multiplies << ", fits a line: " << fits << '\n';
  return multiplies && fits ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
