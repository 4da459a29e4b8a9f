// Writes a kernel's declaration, whose parameters are the buffers, the launch information and the tensor maps.
#pragma once

#include <algorithm>
#include <cube/codegen/cuda/prelude.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>

namespace cube::codegen::cuda {

/// The suffix keeps any name from colliding with a C++ keyword or a CUDA function.
inline std::string entry_name(const ir::Signature& signature) { return detail::identifier(signature.name) + "_kernel"; }

/// Arguments are counted from 1, with structs and lists flattened.
inline std::string argument_name(u32 position) { return text({"arg", position + 1}); }

inline std::string field_name(const ir::InfoField& field) {
  if (field.source == Op::reciprocal) {
    constexpr const char* parts[] = {"factor", "addend", "shift"};
    const auto of = field.attributes.get<ir::ReciprocalAttributes>();
    return text(
        {field_name({of.source, of.argument, of.type}), "_", name_of(of.type), "_", parts[static_cast<int>(of.part)]});
  }
  const auto [parameter, axis] = field.attributes.get<ir::ArgumentAttributes>();
  std::string name = argument_name(parameter);
  if (field.source != Op::scalar) append(name, {"_", info(field.source).name});
  if (field.source == Op::shape || field.source == Op::stride) append(name, {axis});
  return name;
}

inline std::string info_member(const ir::InfoLayout& layout, const std::string& member) {
  return text({layout.through_pointer ? "info->" : "info.", member});
}

inline std::string info_definition(const ir::InfoLayout& layout) {
  if (layout.bytes == 0) return {};
  std::string out =
      layout.has_report_header ? "struct Info {\n  ReportHeader reports;\n" : "struct __align__(8) Info {\n";
  for (const ir::InfoField& field : layout.fields)
    append(out, {"  ", name_of(field.type), " ", field_name(field), ";\n"});
  return out + "};\n";
}

/// Whether memory can change other than by the unit's own stores: across a barrier, an atomic or assembly.
/// `__restrict__` would promise that it does not.
inline bool has_outside_accesses(const ir::Function& function) {
  return std::ranges::any_of(function.nodes(), [](const ir::Node& node) {
    return info(node.op).has(ir::trait::ordering) || (node.op == Op::assembly && reads_memory(node));
  });
}

/// A cube of up to 256 units fits on a multiprocessor however many registers it uses. It gets no bound, and so the code
/// that hand-written CUDA would: with a bound, NVRTC recomputes addresses in each branch.
inline std::string launch_bounds(const ir::Function& function, Prelude& prelude) {
  const u64 units = detail::volume(function.signature.geometry.units);
  // ptxas ignores setmaxnreg unless it knows how many registers a unit starts with.
  if (function.signature.max_registers != ~u32{0} || contains(function, Op::set_registers)) {
    const u64 registers = ir::initial_registers(function);
    const u64 cubes = ir::multiprocessor_registers / (detail::round_up(units, function.plane_dim()) * registers);
    // The attribute came with CUDA 12.4. Before that, only the number of cubes that must fit can limit registers.
    prelude.require(text({"#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4\n",
                          "#define __maxnreg__(registers) __launch_bounds__(", units, ", ", cubes, ")\n#endif\n"}));
    return text({" __maxnreg__(", registers, ")"});
  }
  return units <= 256 ? "" : text({" __launch_bounds__(", units, ")"});
}

/// With the size in its code, a kernel needs no attribute at its launch or in a graph.
inline std::string cluster_attribute(const ir::Function& function) {
  return function.cluster_dim() == 1 ? "" : text({" __cluster_dims__(", function.cluster_dim(), ", 1, 1)"});
}

/// The statements that fetch the tensor maps while the kernel sets itself up, so that its first copies need not.
inline std::string prefetch_tensor_maps(const ir::Signature& signature) {
  std::string out;
  for (u32 i = 0; i < signature.tile_sources.size(); ++i) {
    if (!signature.tile_sources[i].has_map()) continue;
    append(out, {"  if (threadIdx.x == 0) asm volatile(\"prefetch.tensormap [%0];\" :: \"l\"(&map", i, "));\n"});
  }
  return out;
}

inline std::string kernel_declaration(const ir::Function& function, Prelude& prelude) {
  const ir::Signature& signature = function.signature;
  const bool may_change = has_outside_accesses(function);
  // NVRTC 13.0 treats one __restrict__ as a promise about the other parameters too, so any overlap rules out all.
  const bool any_overlap = std::ranges::any_of(signature.parameters, &ir::Parameter::aliased);
  std::string list;
  for (u32 i = 0; i < signature.parameters.size(); ++i) {
    const ir::Parameter& parameter = signature.parameters[i];
    if (!parameter.is_buffer()) continue;
    const bool is_restrict = !any_overlap && !(parameter.writable && may_change);
    append_item(list, {parameter.writable ? "" : "const ", prelude.type_name(parameter.type),
                       is_restrict ? "* __restrict__ " : "* ", argument_name(i)});
  }
  if (const ir::InfoLayout& layout = function.info_layout; layout.bytes != 0) {
    append_item(list, {layout.through_pointer ? "const Info* __restrict__ info" : "const __grid_constant__ Info info"});
  }
  for (u32 i = 0; i < signature.tile_sources.size(); ++i) {
    if (!signature.tile_sources[i].has_map()) continue;
    prelude.require("struct __align__(128) TensorMap { u64 opaque[16]; };\n");
    append_item(list, {"const __grid_constant__ TensorMap map", i});
  }
  return text({"extern \"C\" __global__ void", cluster_attribute(function), launch_bounds(function, prelude), "\n",
               entry_name(signature), "(", list, ")"});
}

}  // namespace cube::codegen::cuda
