// Checks a launch against its target's limits, and works out the facts that select its specialization.
#pragma once

#include <algorithm>
#include <cube/core/launch.hpp>
#include <cube/core/target.hpp>
#include <cube/runtime/api.hpp>
#include <cube/runtime/launch/tensor_layout.hpp>
#include <cube/runtime/specialization/kernel_core.hpp>

namespace cube::detail {

/// Each buffer's address takes 8 bytes of a kernel's parameters, and so may that of the launch information.
constexpr u64 max_buffers_in(u64 parameter_bytes) { return parameter_bytes / sizeof(u64) - 1; }

struct Plan {
  Dim3 cubes;
  ir::Geometry geometry;
};

[[noreturn, gnu::cold]] inline void refuse_launch(const KernelCore& kernel, TextParts why) {
  fail<LaunchError>({message_prefix(kernel.name, kernel.location), text(why)});
}

/// Makes the layouts of a call's tensors part of what selects its specialization.
[[gnu::noinline]] inline void describe_layouts(const Call& call) {
  for (Argument& argument : call) {
    if (argument.parameter.kind == ir::ParameterKind::tensor) argument.parameter.layout = tensor_layout_of(argument);
  }
}

class Planner {
 public:
  Planner(const Call& call, const Target& target) : call_(call), limits_(capabilities_of(target)) {}

  Plan run() const {
    check_units();
    check_buffer_count();
    const u32 width = choose_vector_width();
    Dim3 cubes = call_.launch.cubes;
    if (call_.launch.detail_coverage == Coverage::scalars)
      cubes.x = divide_by_power(cubes.x, width) + !is_multiple(cubes.x, width);
    check_cubes(cubes);
    if (call_.launch.cluster != 1) check_cluster(cubes);
    const bool is_wide = call_.kernel.options.wide_usize || largest_index(cubes) >= u64{1} << 31;
    for (Argument& argument : call_) complete_parameter(argument, width);
    if (call_.kernel.has_tiles.load(std::memory_order_relaxed)) describe_layouts(call_);
    return {cubes,
            {call_.launch.units, width, !is_wide, cubes.y == 1, cubes.z == 1, static_cast<u32>(call_.launch.cluster)}};
  }

 private:
  static constexpr const char* axis_names[] = {"x", "y", "z"};

  /// The first axis along which `extent` is above the limit, or 3.
  static u32 first_axis_above(const Dim3& extent, const Dim3& limit) {
    return extent.x > limit.x ? 0 : extent.y > limit.y ? 1 : extent.z > limit.z ? 2 : 3;
  }

  [[noreturn]] void refuse(TextParts why) const { refuse_launch(call_.kernel, why); }

  void check_buffer_count() const {
    const u64 limit = max_buffers_in(limits_.max_parameter_bytes);
    if (call_.count <= limit) return;
    const u64 buffers = std::count_if(call_.begin(), call_.end(),
                                      [](const Argument& argument) { return argument.parameter.is_buffer(); });
    if (buffers > limit) {
      refuse({"the launch passes ", buffers, " buffers, and a kernel's ", limits_.max_parameter_bytes,
              " bytes of parameters have room for ", limit,
              ". Share them out over several launches, or keep the data in fewer buffers"});
    }
  }

  void check_units() const {
    const Dim3& units = call_.launch.units;
    if (volume(units) == 0 || volume(units) > limits_.max_cube_dim) {
      refuse({"a cube of ", units.x, " x ", units.y, " x ", units.z, " units is not possible: it must have from 1 to ",
              limits_.max_cube_dim, ". For more units, launch more cubes"});
    }
    if (const u32 axis = first_axis_above(units, limits_.max_units); axis < 3) {
      refuse({"a cube has ", along(units, axis), " units along ", axis_names[axis], ", and the limit is ",
              along(limits_.max_units, axis), ". Put them along ", axis != 0 ? "x" : "y"});
    }
  }

  void check_cubes(const Dim3& cubes) const {
    if (const u32 axis = first_axis_above(cubes, limits_.max_cubes); axis < 3) {
      refuse({"the launch has ", along(cubes, axis), " cubes along ", axis_names[axis], ", and the limit is ",
              along(limits_.max_cubes, axis), ". Spread them over the other axes (x takes ", limits_.max_cubes.x,
              "), or let each unit loop"});
    }
    if (saturating_product(volume(cubes), volume(call_.launch.units)) >> 63 != 0)
      refuse({"the launch has 2^63 units or more, which usize cannot count. Let each unit loop"});
  }

  void check_cluster(const Dim3& cubes) const {
    const u64 cluster = call_.launch.cluster;
    if (call_.kernel.source != nullptr)
      refuse({"CUDA C++ names its own cluster size. Give it __cluster_dims__, and leave .cluster out of the launch"});
    if (cluster != 0 && limits_.max_cluster_dim == 1) {
      fail<Unsupported>({message_prefix(call_.kernel.name, call_.kernel.location), "a cluster of ", cluster,
                         " cubes needs ",
                         oldest_architecture_with([](const Capabilities& gpu) { return gpu.max_cluster_dim > 1; }),
                         ", and the target is ", target_name(make_target(limits_)),
                         ". Ask target().max_cluster_dim(), and launch no larger clusters"});
    }
    if (cluster == 0 || cluster > limits_.max_cluster_dim)
      refuse({"a cluster of ", cluster, " cubes is not possible: it must have from 1 to ", limits_.max_cluster_dim});
    if (cubes.x % cluster != 0) {
      refuse({"the launch has ", cubes.x, " cubes along x, which do not make whole clusters of ", cluster, ". Launch ",
              round_up(cubes.x, cluster), ", and let the extra cubes skip their work"});
    }
  }

  /// Why an argument cannot be read as vectors of `width`, or null if it can.
  static const char* why_not_vectors(const Argument& argument, u64 width) {
    if (width == 1 || argument.struct_bytes != 0) return nullptr;
    const std::size_t rank = argument.shape.size();
    if (rank == 0) return "it has no axis to take vectors along";
    if (argument.parameter.reversed.has(rank - 1)) return "its last axis is reversed";
    if (argument.strides[rank - 1] != 1) return "its last stride is not 1";
    if (!is_multiple(argument.shape[rank - 1], width)) return "its size along the last axis is not a multiple of that";
    for (std::size_t axis = 0; axis + 1 < rank; ++axis) {
      if (!is_multiple(argument.strides[axis], width)) return "one of its outer strides is not a multiple of that";
    }
    const u32 alignment = ir::Type::of(argument.type.scalar, static_cast<u32>(width)).alignment();
    if (!is_multiple(argument.extent.address, alignment)) return "it starts at an offset that is not aligned for them";
    return nullptr;
  }

  /// The width that the launch forces, or else the widest that suits every `Vector<T>` argument.
  u32 choose_vector_width() const {
    if (const u64 forced = call_.launch.vector_width; forced != 0) {
      if (forced <= max_vector_width && (forced & (forced - 1)) == 0) return static_cast<u32>(forced);
      refuse(
          {"the vector width ", forced, " is not one of 1, 2, 4, 8 and 16. Leave it out to let the launch pick one"});
    }
    u32 width = 0;
    for (const Argument& argument : call_) {
      if (argument.type.lanes != launch_lanes) continue;
      auto widest = static_cast<u32>(divide_by_power(max_access_bytes, bytes_of(argument.type.scalar)));
      while (why_not_vectors(argument, widest) != nullptr) widest /= 2;
      if (width == 0 || widest < width) width = widest;
    }
    return width == 0 ? 1 : width;
  }

  /// The largest count, size or stride that the kernel can see as a `usize`.
  u64 largest_index(const Dim3& cubes) const {
    u64 largest = volume(cubes) * volume(call_.launch.units);
    const auto include = [&](u64 number) { largest = std::max(largest, number); };
    for (const Argument& argument : call_) {
      if (argument.type.is_usize) include(argument.number.bits_as(Scalar::u64));
      include(divide_by_power(argument.scalars(), argument.struct_bytes != 0 ? argument.type.lanes : 1));
      u64 elements = 1;  // A broadcast tensor has more of them than its storage has.
      for (std::size_t axis = 0; axis < argument.shape.size(); ++axis) {
        include(argument.shape[axis]);
        include(argument.strides[axis]);
        elements = saturating_product(elements, argument.shape[axis]);
      }
      include(elements);
    }
    return largest;
  }

  void complete_parameter(Argument& argument, u32 launch_width) const {
    ir::Parameter& parameter = argument.parameter;
    const OperandType type = argument.type;
    if (!parameter.is_buffer() && !argument.number.fits(type.scalar)) {
      refuse({call_.name_of(argument), " is ", argument.number.to_text(), ", which does not fit in ",
              type.is_usize ? "usize" : name_of(type.scalar), ". Give the parameter a type that holds it"});
    }
    if (parameter.kind == ir::ParameterKind::comptime) return;
    const u32 width = type.lanes == launch_lanes ? launch_width : type.is_vector() ? static_cast<u32>(type.lanes) : 1;
    parameter.type = ir::Type::of(type.scalar, width);
    parameter.is_usize = type.is_usize;
    if (!parameter.is_buffer()) return;
    if (const char* why = why_not_vectors(argument, width)) {
      refuse({call_.name_of(argument), ", of shape ", list_text(argument.shape), " and strides ",
              list_text(argument.strides), ", cannot be read as vectors of ", width, ": ", why,
              ". Use Vector<T>, and let the launch pick its width"});
    }
    parameter.rank = parameter.kind == ir::ParameterKind::tensor ? static_cast<u32>(argument.shape.size()) : 0;
    parameter.is_last_stride_one = parameter.rank != 0 && argument.strides.back() == 1;
    for (Argument* other = call_.begin(); other != &argument; ++other) {
      if (argument.extent.overlaps(other->extent) && (parameter.writable || other->parameter.writable))
        parameter.aliased = other->parameter.aliased = true;
    }
  }

  const Call& call_;
  const Capabilities& limits_;
};

/// It also completes the `parameter` of each argument.
inline Plan plan_launch(const Call& call, const Target& target) { return Planner(call, target).run(); }

}  // namespace cube::detail
