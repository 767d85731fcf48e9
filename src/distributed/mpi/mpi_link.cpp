#include "distributed/mpi/mpi_link.hpp"

#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "distributed/mpi/process.hpp"
#include "distributed/mpi/progress.hpp"

namespace kiln::detail::distributed::mpi {
namespace {

MPI_Datatype type_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8: return MPI_UINT8_T;
    case DType::i8: return MPI_INT8_T;
    case DType::i16:
    case DType::f16:
    case DType::bf16: return MPI_INT16_T;
    case DType::i32: return MPI_INT32_T;
    case DType::i64: return MPI_INT64_T;
    case DType::f32: return MPI_FLOAT;
    case DType::c64: return MPI_C_FLOAT_COMPLEX;
    case DType::c128: return MPI_C_DOUBLE_COMPLEX;
    case DType::f64: break;
  }
  return MPI_DOUBLE;
}

template <class T>
void keep_larger(const void* from, void* into, int count) {
  const auto* const others = static_cast<const T*>(from);
  auto* const own = static_cast<T*>(into);
  for (int i = 0; i < count; ++i) own[i] = others[i] > own[i] || std::isnan(others[i]) ? others[i] : own[i];
}

/// `MPI_MAX` drops a NaN or not by the order of the ranks.
// NOLINTNEXTLINE(readability-non-const-parameter): MPI gives the signature.
void real_max(void* from, void* into, int* count, MPI_Datatype* type) {
  (*type == MPI_FLOAT ? keep_larger<float> : keep_larger<double>)(from, into, *count);
}

class MpiRequest final : public Request {
 public:
  MpiRequest(MPI_Request handle, Progress* progress) : handle_(handle), progress_(progress) {
    if (progress_ != nullptr) progress_->watch(handle_);
  }
  MpiRequest(const MpiRequest&) = delete;
  MpiRequest& operator=(const MpiRequest&) = delete;
  ~MpiRequest() override { take_over(); }

  bool is_done() override {
    take_over();
    const std::unique_lock lock = lock_requests();
    int done = 0;
    check(MPI_Test(&handle_, &done, MPI_STATUS_IGNORE), "finish a collective");
    return done != 0;
  }

 private:
  void take_over() {
    if (progress_ != nullptr) std::exchange(progress_, nullptr)->forget(handle_);
  }

  MPI_Request handle_;
  Progress* progress_;
};

class MpiLink final : public Link {
 public:
  explicit MpiLink(MPI_Comm communicator) {
    for (MPI_Comm& lane : lanes_) {
      check(MPI_Comm_dup(communicator, &lane), "duplicate the communicator");
      check(MPI_Comm_set_errhandler(lane, MPI_ERRORS_RETURN), "have errors returned");
    }
    check(MPI_Comm_rank(lanes_[0], &place_.rank), "find the rank");
    check(MPI_Comm_size(lanes_[0], &place_.size), "count the ranks");
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(lanes_[0], MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine),
          "find the ranks of this machine");
    check(MPI_Comm_rank(machine, &place_.local_rank), "find the local rank");
    check(MPI_Comm_size(machine, &place_.local_size), "count the local ranks");
    MPI_Comm_free(&machine);
    check(MPI_Op_create(real_max, /*commute=*/1, &real_max_), "define the maximum");

    int level = 0;
    check(MPI_Query_thread(&level), "find the level of thread support");
    if (level == MPI_THREAD_MULTIPLE && place_.size > 1) progress_.emplace();
  }
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;
  ~MpiLink() override {
    progress_.reset();
    if (is_abandoned_ || is_finalized()) return;
    MPI_Op_free(&real_max_);
    for (MPI_Comm& lane : lanes_) MPI_Comm_free(&lane);
  }

  Place place() const override { return place_; }

  std::unique_ptr<Request> start(Lane lane, const Collective& collective, std::byte* elements) override {
    if (is_finalized()) fail("MPI has been finalized, but a world is still in use");
    MPI_Request handle = MPI_REQUEST_NULL;
    check(post(collective, elements, lane_of(lane), &handle), "start a collective");
    return std::make_unique<MpiRequest>(handle, lane == Lane::buckets && progress_ ? &*progress_ : nullptr);
  }

  void abandon() noexcept override {
    is_abandoned_ = true;
    skip_finalize();
  }

 private:
  MPI_Comm lane_of(Lane lane) const { return lanes_.at(static_cast<std::size_t>(lane)); }

  int post(const Collective& collective, std::byte* elements, MPI_Comm lane, MPI_Request* request) const {
    const std::unique_lock lock = lock_requests();
    const auto count = static_cast<int>(collective.count);
    MPI_Datatype type = type_of(collective.dtype);
    MPI_Op op = MPI_SUM;
    if (collective.takes_max) op = is_floating(collective.dtype) ? real_max_ : MPI_MAX;
    switch (collective.kind) {
      case Collective::Kind::all_reduce:
        return MPI_Iallreduce(MPI_IN_PLACE, elements, count, type, op, lane, request);
      case Collective::Kind::broadcast:
        return MPI_Ibcast(elements, count, type, collective.root, lane, request);
      case Collective::Kind::all_gather:
        return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, elements, count, type, lane, request);
      case Collective::Kind::reduce_scatter: break;
    }
    return MPI_Ireduce_scatter_block(MPI_IN_PLACE, elements, count / place_.size, type, op, lane, request);
  }

  std::array<MPI_Comm, 2> lanes_ = {MPI_COMM_NULL, MPI_COMM_NULL};
  Place place_;
  MPI_Op real_max_ = MPI_OP_NULL;
  std::optional<Progress> progress_;
  bool is_abandoned_ = false;
};

}  // namespace

std::unique_ptr<Link> make_link(MPI_Comm communicator) { return std::make_unique<MpiLink>(communicator); }

}  // namespace kiln::detail::distributed::mpi
