// The fragments of the manual, each with what its page takes for granted. They are compiled, and not linked.
#include <fstream>
#include <kiln/cpu.hpp>
#include <kiln/dispatch/register.hpp>
#include <kiln/ops/definition.hpp>

#include "../../examples/custom_backend/toy.hpp"
#include "includes.inc"

#if defined(KILN_WITH_CUDA)
#include <kiln/cuda.hpp>
#endif
#if defined(KILN_WITH_VULKAN)
#include <vulkan/vulkan_core.h>

#include <kiln/vulkan.hpp>
#endif

namespace manual {

using namespace kiln;

#include "modules_1.inc"
using Model = Classifier;
using Net = Classifier;
using Block = nn::Linear<>;
using Pairs = TensorDataset<Default, 2>;

extern Model model;
extern optim::AdamW<> optimizer;
extern optim::Scheduler scheduler;
extern optim::GradScaler scaler;
extern Pairs dataset;
extern DataLoader<Pairs> loader, training, validation, batches;
extern Tensor<> x, y, loss, weight, coefficients, prompt, next_token, query, key, value, first_state, decay;
extern std::vector<Block> blocks;
Tensor<> step(const Tensor<>&, const Tensor<>&);
Tensor<> crop_and_flip(Tensor<>);
std::optional<std::string> without_prefix(const std::string&);

namespace own_driver {
class Toy;
#include "backends_1.inc"
}  // namespace own_driver

ops::Results<Cpu::Handle> run_primitive(const ops::Call&, std::span<Cpu::Handle>);
struct Mine : Cpu {
#include "backends_3.inc"
};

// clang-format off
void fragments() {
  {
#include "backends_2.inc"
  } {
#include "data_1.inc"
  } {
#include "devices_1.inc"
  } {
#include "distributed_1.inc"
  } {
#include "distributions_1.inc"
  } {
#include "fft_1.inc"
  } {
#include "linalg_1.inc"
  } {
#include "training_2.inc"
  } {
#include "transforms_1.inc"
  } {
#include "files_1.inc"
  } {
#include "files_2.inc"
  } {
#include "importing_1.inc"
#include "importing_2.inc"
#include "importing_3.inc"
  } {
#include "README_2.inc"
  } {
#include "gradients_1.inc"
#include "gradients_2.inc"
#include "gradients_3.inc"
#include "gradients_4.inc"
#include "gradients_5.inc"
  } {
#include "kernels_1.inc"
#include "kernels_2.inc"
  } {
#include "generation_1.inc"
  } {
#include "modules_2.inc"
  } {
#include "precision_1.inc"
#include "precision_2.inc"
  } {
#include "profiling_1.inc"
  } {
#include "recurrence_1.inc"
  } {
#include "tensors_1.inc"
  } {
#include "training_1.inc"
#include "training_3.inc"
#include "training_4.inc"
  } {
#include "trainer_1.inc"
  } {
#include "tuning_1.inc"
  }
}
// clang-format on

#if defined(KILN_WITH_CUDA)
extern Tensor<Autodiff<Cpu>> here;
extern CUstream_st *stream, *other_stream;
extern float* pixels;
extern int height, width, pitch;
void recycle(float*);
void draw(const void*, std::int64_t, CUstream_st*);
void cudaStreamWaitEvent(CUstream_st*, CUevent_st*);  // NOLINT(readability-identifier-naming)

#include "gradients_6.inc"

void on_cuda() {
#include "devices_2.inc"
}
#endif

#if defined(KILN_WITH_VULKAN)
namespace vulkan {
extern VkInstance instance;
extern VkPhysicalDevice physical;
extern VkDevice handle;
extern VkDeviceCreateInfo device_info;
extern VkQueue queue;
extern std::uint32_t family;
extern VkBuffer pixels;
extern std::size_t size;
void recycle(VkBuffer);

void fragments() {
#include "vulkan_1.inc"
#include "vulkan_2.inc"
}
}  // namespace vulkan
#endif

}  // namespace manual
