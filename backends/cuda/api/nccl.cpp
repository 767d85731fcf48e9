#include "cuda/api/nccl.hpp"

#include <nccl.h>

#include <array>
#include <cstring>
#include <optional>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "cuda/api/libraries.hpp"
#include "cuda/driver.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::Collective;

struct NcclApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, ncclGetVersion);
  KILN_DETAIL_IMPORT(library, ncclGetErrorString);
  KILN_DETAIL_IMPORT(library, ncclGetUniqueId);
  KILN_DETAIL_IMPORT(library, ncclCommInitRank);
  KILN_DETAIL_IMPORT(library, ncclCommDestroy);
  KILN_DETAIL_IMPORT(library, ncclCommAbort);
  KILN_DETAIL_IMPORT(library, ncclCommGetAsyncError);
  KILN_DETAIL_IMPORT(library, ncclAllReduce);
  KILN_DETAIL_IMPORT(library, ncclBroadcast);
  KILN_DETAIL_IMPORT(library, ncclAllGather);
  KILN_DETAIL_IMPORT(library, ncclReduceScatter);
};

const NcclApi& nccl() {
  static const NcclApi functions{find_library(std::array{std::string("libnccl.so.2")})};
  return functions;
}

void check(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess) return;
  fail("cuda: NCCL could not {}: {}; WorldOptions::allow_nccl = false goes through the host instead", action,
       nccl().ncclGetErrorString(result));
}

std::optional<ncclDataType_t> reduced_type(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8: return ncclUint8;
    case DType::i8: return ncclInt8;
    case DType::i32: return ncclInt32;
    case DType::i64: return ncclInt64;
    case DType::f32: return ncclFloat32;
    case DType::f64: return ncclFloat64;
    default: return std::nullopt;
  }
}

class Communicator final : public runtime::Fabric {
 public:
  Communicator(const PrimaryContext& context, const ncclUniqueId& id, int rank, int size)
      : context_(context), size_(size), stream_(context.create_stream(PrimaryContext::Priority::high)) {
    const PrimaryContext::Scope scope(context_);
    check(nccl().ncclCommInitRank(&handle_, size, id, rank), "connect the ranks");
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override {
    if (handle_ != nullptr) context_.free_when_idle([&] { nccl().ncclCommDestroy(handle_); });
  }

  // NCCL does not promise that its maximum keeps a NaN.
  bool takes(const Collective& c) const override {
    return !c.reduces() || (reduced_type(c.dtype) && !(c.takes_max && is_floating(c.dtype)));
  }

  std::unique_ptr<runtime::Request> start(const Collective& collective, const std::byte* source,
                                          std::byte* target, const runtime::Completion& ready) override {
    const PrimaryContext::Scope scope(context_);
    cuda::check(api().cuStreamWaitEvent(stream_.get(), event_of(&ready), 0), "order a collective");
    check(post(collective, source, target), "start a collective");
    return std::make_unique<Pending>(*this);
  }

  void abandon() noexcept override {
    // The main stream never waits for a collective, so it does become idle.
    if (handle_ != nullptr) context_.free_when_idle([&] { nccl().ncclCommAbort(handle_); });
    handle_ = nullptr;
  }

 private:
  class Pending final : public runtime::Request {
   public:
    explicit Pending(const Communicator& owner) : owner_(owner) { end_.record(owner.stream_.get()); }

    bool is_done() override {
      const PrimaryContext::Scope scope(owner_.context_);
      const bool is_reached = end_.is_reached();
      ncclResult_t failure = ncclSuccess;
      check(nccl().ncclCommGetAsyncError(owner_.handle(), &failure), "tell its state");
      check(failure, "finish a collective");
      return is_reached;
    }

   private:
    const Communicator& owner_;
    Event end_;
  };

  ncclComm_t handle() const {
    if (handle_ == nullptr) fail("cuda: the ranks' connection through NCCL has been given up");
    return handle_;
  }

  ncclResult_t post(const Collective& c, const std::byte* source, std::byte* target) const {
    const auto count = static_cast<std::size_t>(c.count);
    const std::size_t bytes = count * size_of(c.dtype);
    const ncclRedOp_t op = c.takes_max ? ncclMax : ncclSum;
    CUstream stream = stream_.get();
    switch (c.kind) {
      case Collective::Kind::broadcast:
        return nccl().ncclBroadcast(source, target, bytes, ncclUint8, c.root, handle(), stream);
      case Collective::Kind::all_gather:
        return nccl().ncclAllGather(source, target, bytes, ncclUint8, handle(), stream);
      case Collective::Kind::all_reduce:
        return nccl().ncclAllReduce(source, target, count, *reduced_type(c.dtype), op, handle(), stream);
      case Collective::Kind::reduce_scatter: break;
    }
    return nccl().ncclReduceScatter(source, target, count / size_, *reduced_type(c.dtype), op, handle(),
                                    stream);
  }

  const PrimaryContext& context_;
  std::size_t size_;
  Owned<CUstream> stream_;
  ncclComm_t handle_ = nullptr;
};

class Port final : public runtime::FabricPort {
 public:
  explicit Port(const PrimaryContext& context) : context_(context) {
    CUuuid uuid{};
    cuda::check(api().cuDeviceGetUuid(&uuid, context.gpu().handle), "identify a GPU");
    identity_ = static_cast<std::int64_t>(stable_hash(uuid.bytes) | 1U);
  }

  std::int64_t identity() const override { return identity_; }

  std::vector<std::byte> unique_id(bool is_first) const override {
    ncclUniqueId id{};
    const PrimaryContext::Scope scope(context_);
    if (is_first) check(nccl().ncclGetUniqueId(&id), "listen for the ranks");
    const std::span bytes = std::as_bytes(std::span(&id, 1));
    return {bytes.begin(), bytes.end()};
  }

  std::unique_ptr<runtime::Fabric> join(std::span<const std::byte> unique_id, int rank,
                                        int size) const override {
    ncclUniqueId id{};
    std::memcpy(&id, unique_id.data(), sizeof id);
    return std::make_unique<Communicator>(context_, id, rank, size);
  }

 private:
  const PrimaryContext& context_;
  std::int64_t identity_ = 0;
};

}  // namespace

std::size_t nccl_version() {
  int version = 0;
  check(nccl().ncclGetVersion(&version), "tell its version");
  return version;
}

std::unique_ptr<runtime::FabricPort> make_nccl_port(const PrimaryContext& context) {
  try {
    nccl();
  } catch (const Error&) {
    return nullptr;
  }
  return std::make_unique<Port>(context);
}

}  // namespace kiln::detail::cuda
