// Linked ahead of the library, this gives a program that is already compiled the devices of mutants.cpp.
#include <cube/runtime/api.hpp>

namespace cube::detail {

DeviceCore& open_mutating_device(std::string_view name);

DeviceCore& api::open_device(std::string_view name) { return open_mutating_device(name); }
DeviceCore& api::open_default_device() { return open_mutating_device("check"); }

}  // namespace cube::detail
