// Throws Unsupported when a kernel uses a type or a feature that its target lacks.
#pragma once

#include <cube/core/cuda_capabilities.hpp>
#include <cube/core/target.hpp>
#include <cube/lang/record/trace.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <string>

namespace cube::detail::record {

inline const Capabilities& capabilities() { return capabilities_of(Trace::current().signature().target); }

/// `query` is the member of Target with which the kernel could have avoided the error.
[[noreturn]] inline void fail_unsupported(const std::string& problem, const std::string& query) {
  const Trace& trace = Trace::current();
  trace.fail<Unsupported>({problem, ", and the target is ", target_name(trace.signature().target), ". Ask target().",
                           query, ", and do without where it is false"});
}

/// Every target has `usize`, which is as wide as its indices.
inline void require_type(OperandType type) {
  if (type.is_usize || capabilities().types.contains(type.scalar)) return;
  const char* const name = name_of(type.scalar);
  fail_unsupported(text({"this value needs a device that has the type ", name}), text({"has_type<", name, ">()"}));
}

inline void require_atomics(Scalar type) {
  if (capabilities().atomic_types.contains(type)) return;
  const char* const name = name_of(type);
  fail_unsupported(text({"this atomic needs a device that has atomics on ", name}),
                   text({"has_atomics<", name, ">()"}));
}

}  // namespace cube::detail::record
