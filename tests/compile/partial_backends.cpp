// Each macro takes away one part of a backend.
#include "kiln/autodiff/autodiff.hpp"
#include "kiln/dispatch/register.hpp"
#include "kiln/runtime/engine_backend.hpp"
#include "kiln/tensor/creation.hpp"
#include "kiln/tensor/elementwise.hpp"

namespace kiln::test {

struct Direct {
  struct Device {
#if !defined(BACKEND_WITHOUT_EQUALITY)
    friend bool operator==(const Device&, const Device&) = default;
#endif
  };
#if !defined(BACKEND_WITHOUT_HANDLE)
  using Handle = ops::Handle;
#endif

#if !defined(BACKEND_WITHOUT_DEFAULT_DEVICE)
  static Device default_device();
#endif
#if !defined(BACKEND_WITHOUT_NAME)
  static std::string name(const Device& device);
#endif
#if !defined(BACKEND_WITHOUT_UPLOAD)
  static ops::Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source);
#endif
#if !defined(BACKEND_WITHOUT_DOWNLOAD)
  static void download(const Device& device, const ops::Handle& handle, std::span<std::byte> target);
#endif
#if !defined(BACKEND_WITHOUT_SYNC)
  static void sync(const Device& device);
#endif
#if !defined(BACKEND_WITHOUT_RUN)
  static ops::Results<ops::Handle> run(const Device& device, const ops::Call& call,
                                       std::span<ops::Handle> inputs);
#endif
};

Tensor<Direct> twos() { return ones<Direct>({2}) + 1; }

struct Driven;

struct DrivenDevice {
  using Backend = Driven;

  friend bool operator==(const DrivenDevice&, const DrivenDevice&) = default;
};

struct Driven : EngineBackend<Driven, DrivenDevice> {
  static std::string name(const Device& device);
#if !defined(BACKEND_WITHOUT_MAKE_DRIVER)
  static std::unique_ptr<Driver> make_driver(const Device& device);
#endif
#if !defined(BACKEND_WITHOUT_DEVICES)
  static std::vector<Device> devices();
#endif
#if !defined(BACKEND_WITHOUT_INFO)
  static DeviceInfo info(const Device& device);
#endif
};

void register_driven() { register_backend<Driven>("driven"); }

}  // namespace kiln::test
