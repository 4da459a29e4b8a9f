// One call from Python, with the types erased: it imports the arrays, and orders its work with the caller's.
#pragma once

#include <nanobind/nanobind.h>

#include <cube/python/export.hpp>
#include <cube/python/import.hpp>
#include <cube/runtime/memory/uses.hpp>
#include <cube/support/function_ref.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail::python {

/// A parameter that takes an array.
struct ArrayParameter {
  std::size_t position;  ///< among Python's arguments
  Scalar type;
  bool is_buffer;
};

struct Interface {
  std::string name;
  std::vector<std::string> parameter_names;  ///< empty if they have none
  /// The arrays of each overload of the function. Their positions are the same in all.
  std::vector<std::vector<ArrayParameter>> overloads = {};
};

/// The arrays are wrapped only in `run`, without the GIL, since another thread's kernel may hold the device's lock.
class PythonCall {
 public:
  /// `arguments` has an object at the position of each array. The first array decides the device and the stream.
  PythonCall(const Interface& interface, Span<PyObject*> arguments) : interface_(interface) {
    arrays_.reserve(interface.overloads[0].size());
    for (const ArrayParameter& parameter : interface.overloads[0]) {
      PyObject* const array = arguments[parameter.position];
      const Library& library = library_of(array);
      if (!library.has_dlpack) {
        raise(PyExc_TypeError, interface.name,
              {name_at(parameter.position), " has the type ", nb::inst_name(array).c_str(),
               ", which lacks __dlpack__. Pass an array of NumPy, PyTorch, CuPy or JAX"});
      }
      if (arrays_.empty()) library_ = library;
      arrays_.push_back({blaming(parameter, [&] { return import_array(array, library); })});
    }
    if (arrays_.empty()) on_ = &stream_on(Device::open());
    choose_overload();
  }

  std::size_t overload() const { return overload_; }
  const Stream& stream() const { return on_->stream; }
  const Library& library() const { return library_; }

  /// Calls `body` without the GIL. It throws if a launch has failed, and otherwise the caller may use what was written.
  void run(FunctionRef<void()> body) {
    const nb::gil_scoped_release without_gil;
    for (std::size_t i = 0; i < arrays_.size(); ++i) wrap(arrays_[i], interface_.overloads[overload_][i]);
    try {
      body();
    } catch (...) {
      // What was queued may still use the arrays, and its failure must not be left to a later call.
      stream().sync();
      throw;
    }
    finish();
  }

  /// For the body of `run`, which takes each view once.
  View take_view(std::size_t position) {
    std::size_t i = 0;
    while (interface_.overloads[0][i].position != position) ++i;
    return std::move(*arrays_[i].view);
  }

 private:
  struct Array {
    ImportedTensor imported;
    /// What cube holds until the last handle has gone and its work has finished. Emptying it releases the array sooner.
    std::shared_ptr<ImportedTensor> lease = {};
    std::optional<View> view = {};  ///< Its storage cannot be moved, and so stays after `take_view`.
  };

  std::string name_at(std::size_t position) const {
    const std::vector<std::string>& names = interface_.parameter_names;
    const bool is_named = position < names.size() && !names[position].empty();
    return is_named ? text({"argument '", names[position], "'"}) : text({"argument ", position + 1});
  }

  /// Adds the parameter's name to an error about its array.
  template <class Step>
  auto blaming(const ArrayParameter& parameter, const Step& step) const -> decltype(step()) {
    try {
      return step();
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error) && typeid(error) != typeid(LaunchError)) throw;
      fail<Error>({name_at(parameter.position), ": ", error.what()});
    }
  }

  ImportedTensor import_array(nb::handle array, const Library& library) {
    if (library.torch != nullptr) check_torch_tensor(array, library.torch);
    // On a stream that is not its own, a tensor needs the ordering of the protocol.
    if (library.exchange != nullptr && (on_ == nullptr || !gpu_ || on_->is_callers)) {
      ImportedTensor imported = import_by_exchange(array, *library.exchange);
      settle_on(gpu_of(imported.tensor->device), library.exchange);
      return imported;
    }
    settle_on(gpu_of(place_of(array)), nullptr);
    has_unknown_streams_ = true;
    return import_by_protocol(array, library, gpu_ ? on_ : nullptr);
  }

  /// Chooses the stream for the first array, and checks that the others lie with it.
  void settle_on(Gpu gpu, const ExchangeApi* exchange) {
    if (on_ == nullptr) {
      gpu_ = gpu;
      const Device device = open_device(gpu);
      on_ = gpu && exchange != nullptr ? &stream_on(device, current_stream(*exchange, *gpu)) : &stream_on(device);
    } else if (gpu != gpu_) {
      const auto place = [](Gpu number) { return number ? text({"on cuda:", *number}) : "in the host's memory"; };
      fail<Error>({"it is ", place(gpu), ", but the first array is ", place(gpu_), ". Move them to one device"});
    }
  }

  /// Takes the first overload that suits all arrays. Otherwise the one that suits the most tells which is wrong.
  void choose_overload() {
    std::size_t most = 0;
    for (; overload_ < interface_.overloads.size(); ++overload_) {
      const std::size_t suited = leading_matches(interface_.overloads[overload_]);
      if (suited == arrays_.size()) return;
      most = std::max(most, suited);
    }
    std::string wanted;
    for (const std::vector<ArrayParameter>& overload : interface_.overloads) {
      const char* const name = name_of(overload[most].type);
      if (leading_matches(overload) == most && wanted.find(name) == std::string::npos)
        append(wanted, {wanted.empty() ? "" : " or ", name});
    }
    raise(PyExc_TypeError, interface_.name,
          {name_at(interface_.overloads[0][most].position), " holds ", dtype_name(arrays_[most].imported.tensor->dtype),
           ", not ", wanted, ". Convert it first"});
  }

  std::size_t leading_matches(const std::vector<ArrayParameter>& parameters) const {
    std::size_t i = 0;
    while (i < arrays_.size() && holds(arrays_[i].imported.tensor->dtype, parameters[i].type)) ++i;
    return i;
  }

  static bool holds(const DLDataType& given, Scalar type) {
    const DLDataType wanted = dlpack::dtype_of(type);
    return given.code == wanted.code && given.bits == wanted.bits && given.lanes == wanted.lanes;
  }

  static std::string dtype_name(const DLDataType& given) {
    for (std::size_t i = 0; i < std::size(scalar_facts); ++i) {
      if (const auto type = static_cast<Scalar>(i); holds(given, type)) return name_of(type);
    }
    return given.code == kDLComplex ? "complex numbers"
                                    : text({"DLPack's type ", given.code, " of ", given.bits, " bits"});
  }

  void wrap(Array& array, const ArrayParameter& parameter) const {
    const std::shared_ptr<const DLTensor>& tensor = array.imported.tensor;
    array.lease = std::make_shared<ImportedTensor>(array.imported);
    array.view = blaming(parameter, [&] {
      if (parameter.is_buffer && !dlpack::layout_of(*tensor).is_row_major)
        fail<Error>({"its elements must be consecutive and in row-major order. Pass a contiguous copy"});
      return dlpack::import_view(*HostAccess::contents(stream()), *tensor, parameter.type, false, array.lease);
    });
    if (array.imported.is_read_only) api::forbid_writes(*array.view->storage.extent().allocation);
  }

  void finish() {
    // DLPack can make a consumer wait for a producer, but not the reverse. So unless all arrays' later work is on this
    // very stream, only the host's wait can order it.
    const bool must_wait = !on_->is_callers || has_unknown_streams_;
    // The function may have used other streams too.
    if (gpu_) join_other_streams();
    if (must_wait) stream().sync();
    for (Array& array : arrays_) {
      api::check_export(array.view->storage.extent());
      const std::weak_ptr<Allocation> handles = array.view->storage.extent().allocation->weak_from_this();
      array.view.reset();
      // Either the work has finished, or PyTorch reuses the memory only behind it on the same stream. To hold on would
      // raise a model's peak memory by as much as the host runs ahead.
      if (handles.expired()) array.lease->tensor.reset();
    }
  }

  void join_other_streams() const {
    std::vector<BufferAccess> accesses;
    accesses.reserve(arrays_.size());
    for (const Array& array : arrays_) accesses.push_back({array.view->storage.extent(), !array.imported.is_read_only});
    api::call_native(*HostAccess::contents(stream()), accesses, [](void*) {});
  }

  const Interface& interface_;
  std::vector<Array> arrays_;
  Library library_;  // of the first array
  Gpu gpu_;
  const CallStream* on_ = nullptr;
  bool has_unknown_streams_ = false;
  std::size_t overload_ = 0;
};

}  // namespace cube::detail::python
