// Builds the key under which a ranking is saved. Similar calls share a key, since sizes are rounded to powers of two.
//
// Every text here is part of format 1 of autotune.txt. Changing one would lose the entries that users have stored.
#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cube/core/target.hpp>
#include <cube/support/text.hpp>
#include <cube/tuning/arguments.hpp>
#include <cube/tuning/options.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::tuning {

/// Rounds up to a power of two, and saturates at 2^63.
constexpr u64 bucket_of(u64 size) { return size == 0 ? 0 : std::bit_ceil(std::min(size, u64{1} << 63)); }

/// The shortest text that reads back as `number`, whatever the locale.
inline std::string shortest_text(f64 number) {
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, number).ptr};
}

inline std::string key_of_number(const TunedArgument& argument) {
  const Number& number = argument.number;
  const Scalar type = number.type();
  if (argument.is_enumerator) return text({"enum ", number.to_text()});
  if (is_float(type)) return name_of(type);
  const u64 bits = number.bits_as(Scalar::u64);
  if (number.is_negative_integer()) return text({name_of(type), " -", bucket_of(0 - bits)});
  return text({name_of(type), " ", bucket_of(bits)});
}

inline std::string key_of_memory(const TunedArgument& argument) {
  const std::string type =
      argument.holds_structs ? text({"struct", argument.bytes_each}) : name_of(argument.fields[0].scalar);
  if (argument.view == nullptr) return text({type, "[", bucket_of(argument.storage->count()), "]"});

  // Which axis is consecutive in memory decides as much about speed as the sizes do.
  std::string shape, layout = " strided";
  for (std::size_t axis = 0; axis < argument.view->shape.size(); ++axis) {
    const u64 size = argument.view->shape[axis];
    append_item(shape, {bucket_of(size)});
    if (size > 1 && argument.view->strides[axis] == 1) layout = text({" along ", axis});
  }
  return text({type, "[", shape, "]", layout, argument.view->reversed.any() ? " reversed" : ""});
}

inline std::string key_of(Arguments arguments) {
  std::string key;
  for (const TunedArgument& argument : arguments) {
    if (argument.is_reference) continue;
    append_item(key, {argument.storage != nullptr ? key_of_memory(argument) : key_of_number(argument)});
  }
  return text({"(", key, ")"});
}

/// The ways in which a file may name a device. New entries get the first.
inline std::vector<std::string> device_spellings(std::string_view model, const Target& target) {
  if (target.architecture() != 0) return {text({quote(model), " sm_", target.architecture()})};
  if (target.simd_bytes() == 0) return {text({quote(model), " plane_", target.plane_dim()})};

  // Stored files also have sm_89 for the cpu device, and the oldest of them leave AMX out of its model.
  std::vector<std::string> spellings{quote(model) + " cpu", quote(model) + " sm_89"};
  if (constexpr std::string_view amx = ", AMX"; model.ends_with(amx))
    spellings.push_back(quote(model.substr(0, model.size() - amx.size())) + " sm_89");
  return spellings;
}

/// The first five lines of an entry, once for each of the device's spellings.
inline std::vector<std::string> entry_keys(const std::string& tuner, const std::vector<std::string>& candidates,
                                           const TunerOptions& options, const DeviceCore& device, Arguments arguments) {
  std::string head = text({"tuner ", quote(tuner), " version ", options.version, "\ncandidates"});
  for (const std::string& candidate : candidates) append(head, {" ", quote(candidate)});
  if (options.compare) {
    append(head, {"\ncompare relative ", shortest_text(options.relative_tolerance), " absolute ",
                  shortest_text(options.absolute_tolerance)});
  } else {
    head += "\ncompare no";
  }
  std::vector<std::string> keys;
  for (const std::string& spelling : device_spellings(api::model_of(device), api::target_of(device)))
    keys.push_back(text({head, "\ndevice ", spelling, "\narguments ", key_of(arguments), "\n"}));
  return keys;
}

}  // namespace cube::detail::tuning
