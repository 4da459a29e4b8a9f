// Checks a launch, and works out the facts that select its specialization. It does so alike for every device.
#pragma once

#include <cube/core/launch.hpp>
#include <cube/runtime/seam.hpp>
#include <cube/runtime/specialization/kernel_core.hpp>
#include <string>

namespace cube::detail {

/// Each takes 8 of a kernel's 4,096 bytes of parameters, and so may the address of the launch information.
inline constexpr u64 max_buffers = 511;

struct Plan {
  Dim3 cubes;
  ir::Geometry geometry;
};

[[noreturn]] inline void refuse_launch(const KernelCore& kernel, Pieces why) {
  fail<LaunchError>({message_prefix(kernel.name, kernel.location), text(why)});
}

class Planner {
 public:
  explicit Planner(const Call& call) : call_(call) {}

  /// Also completes each argument's `parameter`.
  Plan run() const {
    check_units();
    check_buffers();
    const u32 width = choose_width();
    Dim3 cubes = call_.launch.cubes;
    if (call_.launch.detail_coverage == Coverage::scalars)
      cubes.x = over(cubes.x, width) + !is_multiple(cubes.x, width);
    check_cubes(cubes);
    const bool is_wide = call_.kernel.options.wide_usize || largest_index(cubes) >= u64{1} << 31;
    for (Argument& argument : call_) complete(argument, width);
    return {cubes, {call_.launch.units, width, !is_wide, cubes.y == 1, cubes.z == 1}};
  }

 private:
  static constexpr const char* axes[] = {"x", "y", "z"};

  [[noreturn, gnu::cold]] void refuse(Pieces why) const { refuse_launch(call_.kernel, why); }

  void check_buffers() const {
    if (call_.count <= max_buffers) return;
    u64 buffers = 0;
    for (const Argument& argument : call_) buffers += argument.parameter.is_buffer();
    if (buffers > max_buffers) {
      refuse({"the launch passes ", buffers, " buffers, and a kernel's 4096 bytes of parameters have room for ",
              max_buffers, ". Share them out over several launches, or keep the data in fewer buffers"});
    }
  }

  void check_units() const {
    const Dim3& units = call_.launch.units;
    if (volume(units) == 0 || volume(units) > max_cube_units) {
      refuse({"a cube of ", units.x, " x ", units.y, " x ", units.z, " units is not possible: it must have from 1 to ",
              max_cube_units, ". For more units, launch more cubes"});
    }
    if (units.z > max_units[2])
      refuse({"a cube has ", units.z, " units along z, and the limit is ", max_units[2], ". Put them along x"});
  }

  void check_cubes(const Dim3& cubes) const {
    const bool fits = cubes.x <= max_cubes[0] && cubes.y <= max_cubes[1] && cubes.z <= max_cubes[2];
    for (u32 axis = 0; !fits && axis < 3; ++axis) {
      if (along(cubes, axis) <= max_cubes[axis]) continue;
      refuse({"the launch has ", along(cubes, axis), " cubes along ", axes[axis], ", and the limit is ",
              max_cubes[axis], ". Spread them over the other axes (x takes ", max_cubes[0],
              "), or let each unit loop"});
    }
    if (saturating_product(volume(cubes), volume(call_.launch.units)) >> 63 != 0) {
      refuse({"the launch has 2^63 units or more, which usize cannot count. Let each unit loop"});
    }
  }

  /// What keeps an argument from being read as vectors of `width`; null if nothing does.
  static const char* misfit(const Argument& argument, u64 width) {
    if (width == 1 || argument.struct_bytes != 0) return nullptr;
    const std::size_t rank = argument.shape.size();
    if (rank == 0) return "it has no axis to take vectors along";
    if (argument.strides[rank - 1] != 1) return "its last stride is not 1";
    if (!is_multiple(argument.shape[rank - 1], width)) return "its size along the last axis is not a multiple of that";
    for (std::size_t axis = 0; axis + 1 < rank; ++axis) {
      if (!is_multiple(argument.strides[axis], width)) return "one of its outer strides is not a multiple of that";
    }
    const u32 alignment = ir::Type::of(argument.form.scalar, static_cast<u32>(width)).alignment();
    return !is_multiple(argument.extent.address, alignment) ? "it starts at an offset that is not aligned for them"
                                                            : nullptr;
  }

  u32 choose_width() const {
    const u64 forced = call_.launch.vector_width;
    if (forced > max_vector_width || (forced & (forced - 1)) != 0) {
      refuse(
          {"the vector width ", forced, " is not one of 1, 2, 4, 8 and 16. Leave it out to let the launch pick one"});
    }
    if (forced != 0) return static_cast<u32>(forced);
    u32 width = 0;
    for (const Argument& argument : call_) {
      if (argument.form.lanes != launch_lanes) continue;
      auto own = static_cast<u32>(over(max_access_bytes, bytes_of(argument.form.scalar)));
      while (misfit(argument, own) != nullptr) own /= 2;
      if (width == 0 || own < width) width = own;
    }
    return width == 0 ? 1 : width;
  }

  u64 largest_index(const Dim3& cubes) const {
    u64 largest = volume(cubes) * volume(call_.launch.units);
    const auto include = [&](u64 number) { largest = number > largest ? number : largest; };
    for (const Argument& argument : call_) {
      if (argument.form.is_usize) include(argument.number.bits_as(Scalar::u64));
      include(over(argument.scalars(), argument.struct_bytes != 0 ? static_cast<u64>(argument.form.lanes) : 1));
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

  void complete(Argument& argument, u32 launch_width) const {
    ir::Parameter& parameter = argument.parameter;
    const Form form = argument.form;
    const Scalar scalar = form.scalar;
    if (!parameter.is_buffer() && !argument.number.fits(scalar)) {
      refuse({call_.name_of(argument), " is ", argument.number.to_text(), ", which does not fit in ",
              form.is_usize ? "usize" : name_of(scalar), ". Give the parameter a type that holds it"});
    }
    if (parameter.kind == ir::ParameterKind::comptime) return;
    const u32 width = form.lanes == launch_lanes ? launch_width : form.is_vector() ? static_cast<u32>(form.lanes) : 1;
    parameter.type = ir::Type::of(scalar, width);
    parameter.is_usize = form.is_usize;
    if (!parameter.is_buffer()) return;
    if (const char* why = misfit(argument, width)) {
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
};

inline Plan plan_launch(const Call& call) { return Planner(call).run(); }

}  // namespace cube::detail
