// Tells whether two pieces of the kernel language would record the same code, without compiling either.
#pragma once

#include <cube/core/function_ref.hpp>
#include <cube/lang/trace.hpp>
#include <string>

namespace cube::detail {

struct Fingerprint {
  std::string bytes;        ///< all that was recorded, so equal bytes mean equal code
  bool has_checks = false;  ///< whether a kernel's Bounds would matter to it
};

/// Traces `body` on its own. `name` stands for the kernel's in errors.
[[gnu::noinline]] inline Fingerprint fingerprint(const char* name, const Target& target, FunctionRef<> body) {
  ir::Function function(ir::Signature{.name = name, .location = Location::here(), .target = target});
  {
    Trace trace(function);
    body();
    trace.finish();
  }
  Fingerprint print;
  const auto add = [&](Span<u64> numbers) {
    print.bytes.append(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(u64));
  };
  const auto pair = [](u64 high, u32 low) { return high << 32 | low; };
  add({function.node_count(), function.region_count(), function.value_count()});
  for (const ir::Node& node : function.nodes()) {
    const ir::Attributes& with = node.attributes;
    add({pair(static_cast<u64>(node.op), with.index), pair(with.axis, with.flags), with.number,
         pair(node.operands.size(), node.results.count)});
    for (const ir::Value operand : node.operands) add({operand.id});
    print.has_checks |= is_guard(node.op);
  }
  for (ir::RegionId id = 0; id < function.region_count(); ++id) {
    const ir::Region& region = function.region(id);
    add({region.owner, region.nodes.size(), region.labels.size()});
    add(region.labels);
    for (const ir::NodeId node : region.nodes) add({node});
  }
  for (u32 id = 0; id < function.value_count(); ++id) {
    const ir::Type type = function.type({id});
    print.bytes += {static_cast<char>(type.kind), static_cast<char>(type.scalar), static_cast<char>(type.width)};
  }
  for (const std::string& text : function.texts) {
    add({text.size()});
    print.bytes += text;
  }
  return print;
}

}  // namespace cube::detail
