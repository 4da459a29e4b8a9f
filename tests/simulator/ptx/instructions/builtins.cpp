// The device runtime's functions: vprintf and __assertfail.
#include <cstdio>
#include <cstring>

#include "../memory/access.hpp"

namespace simgpu::ptx {
namespace {

u64 read_value(Warp& w, int lane, u64 address, unsigned size) {
  u64 value = 0;
  std::memcpy(&value, locate(w, lane, Space::generic, address, size, size, Access::load), size);
  return value;
}

std::string read_string(Warp& w, int lane, u64 address) {
  if (address == 0) return "(null)";
  std::string text;
  while (const char c = char(read_value(w, lane, address++, 1))) text += c;
  return text;
}

template <class T>
void append_formatted(std::string& out, const std::string& specifier, T value) {
  std::string text(std::max(0, std::snprintf(nullptr, 0, specifier.c_str(), value)), '\0');
  std::snprintf(text.data(), text.size() + 1, specifier.c_str(), value);
  out += text;
}

// Returns the number of arguments read, as CUDA's printf does.
u64 print(Warp& w, int lane, const std::string& format, u64 arguments) {
  u64 count = 0;
  const auto argument = [&](unsigned size) {
    ++count;
    arguments = round_up(arguments, size) + size;
    return read_value(w, lane, arguments - size, size);
  };
  std::string out;
  for (const char* at = format.c_str(); *at; ++at) {
    if (*at != '%' || *++at == '%') {
      out += *at;
      continue;
    }
    const auto one_of = [&](const char* set) { return *at && std::strchr(set, *at); };
    std::string specifier = "%";
    for (; one_of("#0123456789 +-.*"); ++at)
      specifier += *at == '*' ? std::to_string(s32(argument(4))) : std::string(1, *at);
    std::string length;
    while (one_of("hl")) length += *at++;
    const bool integer = one_of("diouxX");
    if (integer && length.starts_with('l'))
      append_formatted(out, specifier + "ll" + *at, static_cast<long long>(argument(8)));
    else if (integer)
      append_formatted(out, specifier + length + *at, s32(argument(4)));
    else if (one_of("fFeEgGaA"))
      append_formatted(out, specifier + *at, as_f64(argument(8)));
    else if (*at == 'c')
      append_formatted(out, specifier + 'c', s32(argument(4)));
    else if (*at == 's')
      append_formatted(out, specifier + 's', read_string(w, lane, argument(8)).c_str());
    else if (*at == 'p')
      append_formatted(out, specifier + 'p', reinterpret_cast<void*>(argument(8)));
    else
      w.fault(Fault::Kind::unsupported, lane, "unsupported printf conversion in \"" + format + "\"");
  }
  std::fwrite(out.data(), 1, out.size(), stdout);
  std::fflush(stdout);
  return count;
}

}  // namespace

bool call_builtin(Warp& w, int lane, std::string_view name, std::span<const u64> arguments, u64& result) {
  const auto text = [&](int index) { return read_string(w, lane, arguments[index]); };
  if (name == "vprintf" && arguments.size() == 2) {
    result = arguments[0] ? print(w, lane, text(0), arguments[1]) : ~u64{0};
    return true;
  }
  if (name == "__assertfail" && arguments.size() == 5)
    w.fault(
        Fault::Kind::assertion, lane,
        text(1) + ":" + std::to_string(u32(arguments[2])) + ": " + text(3) + ": Assertion `" + text(0) + "` failed");
  return false;
}

}  // namespace simgpu::ptx
