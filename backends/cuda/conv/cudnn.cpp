#include "cuda/conv/cudnn.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "cuda/conv/cudnn_api.hpp"
#include "cuda/conv/rewrites.hpp"
#include "kiln/core/error.hpp"
#include "kiln/core/layout.hpp"

namespace kiln::detail::cuda {

/// A handle forks streams of its own from the one it is given, and they join a capture along with it. So
/// each of the context's streams has its own handle.
struct CudnnHandles {
  explicit CudnnHandles(const PrimaryContext& owner)
      : context(owner), main(create(owner.main_stream())), capture(create(owner.capture_stream())) {}

  static Owned<cudnnHandle_t, cudnnStatus_t> create(CUstream stream) {
    cudnnHandle_t handle = nullptr;
    check(cudnn()->cudnnCreate(&handle), "start");
    Owned<cudnnHandle_t, cudnnStatus_t> owned(handle, cudnn()->cudnnDestroy);
    check(cudnn()->cudnnSetStream(handle, stream), "take a stream");
    return owned;
  }

  const PrimaryContext& context;
  /// Neither a handle nor a plan may be used by two threads at once. No other lock is taken under this one.
  Mutex mutex;
  Owned<cudnnHandle_t, cudnnStatus_t> main;
  Owned<cudnnHandle_t, cudnnStatus_t> capture;
};

namespace {

using Pass = ConvProblem::Pass;

/// PyTorch tries the same number of algorithms.
constexpr std::size_t max_candidates = 10;

/// Algorithms that transform whole tensors ask for gigabytes, which the pool would then keep. A workspace may
/// be this large, or else a multiple of the tensors' own size.
constexpr std::size_t small_workspace_bytes = std::size_t{256} << 20;
constexpr std::size_t workspace_per_tensor_byte = 4;

/// The numbers by which cuDNN knows x, the weight and y.
constexpr std::array<std::int64_t, 3> tensor_ids = {1, 2, 3};

/// The shapes of x, the weight and y and the window's steps, as cuDNN takes them.
struct Geometry {
  std::array<Shape, 3> shapes;
  Shape strides = {};
  Shape dilations = {};
  Shape paddings = {};
};

/// The problem must be evenly padded. Returns nothing if a padding is negative.
std::optional<Geometry> geometry_of(const ConvProblem& problem) {
  Geometry geometry{{Shape(problem.batch, problem.in_channels),
                     Shape(problem.out_channels, problem.in_channels / problem.groups),
                     Shape(problem.batch, problem.out_channels)}};
  // cuDNN has no convolution along one axis, so that gets a height of 1.
  for (int i = problem.window.rank == 1 ? -1 : 0; i < problem.window.rank; ++i) {
    const ops::WindowAxis axis = i < 0 ? ops::WindowAxis{} : problem.window.axes[i];
    if (axis.padding < 0) return std::nullopt;
    geometry.shapes[0].push_back(axis.input);
    geometry.shapes[1].push_back(axis.size);
    geometry.shapes[2].push_back(axis.output);
    geometry.strides.push_back(axis.stride);
    geometry.dilations.push_back(axis.dilation);
    geometry.paddings.push_back(axis.padding);
  }
  return geometry;
}

std::size_t max_workspace_bytes(const ConvProblem& problem, const Geometry& geometry) {
  std::size_t tensor_bytes = 0;
  for (const Shape& shape : geometry.shapes) tensor_bytes += TensorSpec{shape, problem.dtype}.bytes();
  return std::max(small_workspace_bytes, workspace_per_tensor_byte * tensor_bytes);
}

cudnnDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::f32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

CudnnDescriptor describe_tensor(const ConvProblem& problem, const Geometry& geometry, std::size_t index) {
  const Shape& shape = geometry.shapes[index];
  const cudnnDataType_t type = data_type(problem.dtype);
  CudnnDescriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, Layout::dense(shape, channels_last(shape.rank())).strides);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, tensor_ids[index]);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, problem.alignments[index]);
  return tensor;
}

// cuDNN infers the groups from the channels of x and of the weight.
CudnnDescriptor describe_window(const ConvProblem& problem, const Geometry& geometry) {
  const cudnnDataType_t accumulator = data_type(compute_type(problem.dtype));
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  CudnnDescriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &accumulator);
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, geometry.strides.rank());
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, geometry.paddings);
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, geometry.paddings);
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, geometry.dilations);
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, geometry.strides);
  return window;
}

/// cuDNN names the attributes of a convolution differently in each pass.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  /// x, the weight, y and the window.
  std::array<CudnnDescriptor::Name, 4> parts;
  CudnnDescriptor::Name alpha;
  CudnnDescriptor::Name beta;
};

/// The entries are in the order of `Pass`.
constexpr PassNames pass_names[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

/// The operation graph of one pass, with the descriptors that it is made of.
struct Description {
  /// Returns false if cuDNN refuses the problem.
  bool build(const ConvProblem& problem, const Geometry& geometry, cudnnHandle_t handle) {
    for (std::size_t i = 0; i < tensor_ids.size(); ++i)
      parts.push_back(describe_tensor(problem, geometry, i));
    parts.push_back(describe_window(problem, geometry));
    if (!std::ranges::all_of(parts, &CudnnDescriptor::try_finalize)) return false;

    const PassNames& names = pass_names[static_cast<int>(problem.pass)];
    CudnnDescriptor operation(names.operation);
    for (std::size_t i = 0; i < names.parts.size(); ++i) operation.set(names.parts[i], parts[i]);
    for (const auto& [name, scale] : {std::pair(names.alpha, 1.0), std::pair(names.beta, 0.0)}) {
      const auto single = static_cast<float>(scale);
      problem.dtype == DType::f64 ? operation.set(name, CUDNN_TYPE_DOUBLE, &scale)
                                  : operation.set(name, CUDNN_TYPE_FLOAT, &single);
    }
    if (!operation.try_finalize()) return false;

    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts.emplace_back(std::move(operation)));
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, static_cast<const void*>(&handle));
    return graph.try_finalize();
  }

  std::vector<CudnnDescriptor> parts;
  CudnnDescriptor graph{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
};

std::vector<CudnnDescriptor> propose_configs(const CudnnDescriptor& graph, cudnnBackendHeurMode_t mode) {
  CudnnDescriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  if (!heuristic.try_finalize()) return {};
  return heuristic.read_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
}

/// Whether a config's engine keeps to the precision and the repeatability that are asked for.
bool is_allowed(const CudnnDescriptor& config, const ConvProblem& problem) {
  const CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::array handles = {engine.get()};
  config.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(handles.data()));
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                         notes.data(), std::ssize(notes));

  return std::none_of(notes.begin(), notes.begin() + std::min(count, std::ssize(notes)), [&](auto note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION: return true;
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return problem.dtype == DType::f32 && !problem.tf32;
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return problem.deterministic;
      default: return false;
    }
  });
}

std::optional<CudnnDescriptor> make_plan(const CudnnDescriptor& config, cudnnHandle_t handle) {
  CudnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, static_cast<const void*>(&handle));
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (!plan.try_finalize()) return std::nullopt;
  return plan;
}

class CudnnAlgorithm final : public Algorithm {
 public:
  CudnnAlgorithm(std::shared_ptr<CudnnHandles> handles, std::shared_ptr<const Description> description,
                 CudnnDescriptor config, CudnnDescriptor plan)
      : handles_(std::move(handles)),
        description_(std::move(description)),
        config_(std::move(config)),
        plan_(std::move(plan)) {
    plan_.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &workspace_bytes_);
  }
  // A plan may own the code that queued work is running.
  ~CudnnAlgorithm() override {
    if (was_launched_ && !handles_->context.is_recording()) handles_->context.free_when_idle([] {});
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }
  std::size_t retained_bytes() const override { return std::size_t{128} << 10; }

  void launch(const Addresses& addresses, std::byte* workspace) const override {
    CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, tensor_ids);
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
             static_cast<const void*>(addresses.data()), std::ssize(tensor_ids));
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, static_cast<const void*>(&workspace));
    pack.finalize();

    const auto& handle = handles_->context.is_recording() ? handles_->capture : handles_->main;
    const std::lock_guard lock(handles_->mutex);
    was_launched_ = true;
    check(cudnn()->cudnnBackendExecute(handle.get(), plan_.get(), pack.get()), "convolve");
  }

 private:
  std::shared_ptr<CudnnHandles> handles_;
  // cuDNN does not promise that a plan outlives the descriptors it was made from.
  std::shared_ptr<const Description> description_;
  CudnnDescriptor config_;
  CudnnDescriptor plan_;
  std::int64_t workspace_bytes_ = 0;
  /// Written under the handles' mutex.
  mutable bool was_launched_ = false;
};

Algorithms plan_algorithms(const std::shared_ptr<CudnnHandles>& handles, const ConvProblem& problem,
                           const Geometry& geometry) {
  const std::lock_guard lock(handles->mutex);
  const auto description = std::make_shared<Description>();
  if (!description->build(problem, geometry, handles->main.get())) return {};

  Algorithms algorithms;
  // Mode B takes longer to answer but ranks better, which matters where the first proposal is taken untimed.
  const cudnnBackendHeurMode_t ranking = problem.deterministic ? CUDNN_HEUR_MODE_B : CUDNN_HEUR_MODE_A;
  for (const cudnnBackendHeurMode_t mode : {ranking, CUDNN_HEUR_MODE_FALLBACK}) {
    for (CudnnDescriptor& config : propose_configs(description->graph, mode)) {
      if (!is_allowed(config, problem)) continue;
      std::optional<CudnnDescriptor> plan = make_plan(config, handles->main.get());
      if (!plan) continue;
      auto algorithm =
          std::make_unique<CudnnAlgorithm>(handles, description, std::move(config), *std::move(plan));
      if (algorithm->workspace_bytes() > max_workspace_bytes(problem, geometry)) continue;
      algorithms.push_back(std::move(algorithm));
      if (algorithms.size() == max_candidates) return algorithms;
    }
  }
  return algorithms;
}

}  // namespace

std::shared_ptr<CudnnHandles> Cudnn::handles() {
  const std::lock_guard lock(mutex_);
  try {
    if (!handles_ && cudnn()) handles_ = std::make_shared<CudnnHandles>(context_);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    // A cuDNN that was built for another driver or GPU is as good as none.
    return nullptr;
  }
  return handles_;
}

std::size_t Cudnn::version() { return open_cudnn().cudnnGetVersion(); }

runtime::Candidates Cudnn::candidates(const ConvProblem& problem) {
  const ConvProblem even = evenly_padded(problem);
  const std::optional<Geometry> geometry = geometry_of(even);
  const std::shared_ptr<CudnnHandles> started = geometry ? handles() : nullptr;
  if (!started) return {};
  // Before version 9.3, cuDNN counts a tensor's elements in 32 bits.
  const auto is_huge = [](const Shape& shape) { return shape.numel() >= std::int64_t{1} << 31; };
  if (cudnn()->cudnnGetVersion() < 90300 && std::ranges::any_of(geometry->shapes, is_huge)) return {};
  runtime::Candidates candidates =
      as_candidates(context_, "cudnn", cudnn()->cudnnGetVersion(), plan_algorithms(started, even, *geometry));
  for (runtime::Candidate& candidate : candidates)
    candidate = with_own_padding(context_, std::move(candidate), problem);
  return candidates;
}

}  // namespace kiln::detail::cuda
