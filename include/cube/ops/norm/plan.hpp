// Plans and launches softmax and the norms: how many units share a row, and whether it fits in their registers.
#pragma once

#include <algorithm>
#include <cube/ops/norm/kernels.hpp>

namespace cube::ops::detail {

struct NormPlan {
  NormConfig config;
  Layout in, out;  ///< the coalesced axes that count rows, and then the last axis
  u32 units = default_cube_dim, width = 1;
  u64 parts = 1;  ///< of a row
};

/// `in` and `out` have one shape, which is not empty. A value takes `value_bytes` of registers.
inline NormPlan plan_norm(const Target& target, const Layout& in, const Layout& weight, const Layout& bias,
                          const Layout& out, u32 widest, u32 value_bytes) {
  const u64 last = in.rank() - 1, length = in.shape[last];
  const AxisOrder order = out.without_axis(last).memory_order();
  const auto rows_of = [&](const Layout& all) {
    return all.with_axes(order).coalesced().followed_by(all.with_axes({last}));
  };
  NormPlan plan{{.has_weight = weight.count() != 0, .has_bias = bias.count() != 0}, rows_of(in), rows_of(out)};
  NormConfig& config = plan.config;
  const bool is_contiguous = in.strides[last] == 1 && out.strides[last] == 1;
  if (is_cpu(target) && is_contiguous && length >= target.plane_dim() && length <= max_cpu_row_length) {
    config.stage = NormStage::whole_rows_on_cpu;
    config.group = plan.units = target.plane_dim();
    return plan;
  }

  // One head and one tail serve both the input and the output only if each row has the same misalignment in both.
  plan.width = widest;
  const auto has_vectors = [&] { return plan.in.has_vectors(plan.width) && plan.out.has_vectors(plan.width); };
  u64 differences = in.origin ^ out.origin;
  for (u64 axis = 0; axis < last; ++axis) differences |= in.shape[axis] > 1 ? in.strides[axis] ^ out.strides[axis] : 0;
  config.is_ragged =
      !has_vectors() && is_contiguous && differences % widest == 0 && length >= min_ragged_vectors * widest;
  while (plan.width > 1 && !config.is_ragged && !has_vectors()) plan.width /= 2;
  config.has_vector_weights = !config.is_ragged && weight.has_vectors(plan.width) && bias.has_vectors(plan.width);

  // A unit spends 32 registers on its values, or fewer if it loads weights one by one and needs some for addresses.
  const u32 values_per_unit = (config.has_weight && !config.has_vector_weights ? 24 : 32) * 4 / value_bytes;
  // The largest cube leaves a unit 64 registers, which is too few for the math functions of f64.
  const u32 max_group = value_bytes == 4 ? target.max_cube_dim() : target.max_cube_dim() / 2;

  // Four loads for each unit keep memory busy. A unit takes more before the cube grows, since a multiprocessor holds
  // only few large cubes.
  const u64 vectors = length / plan.width, max_per_unit = std::min(values_per_unit / plan.width, 16U);
  const u64 usual_per_unit = std::min<u64>(plan.width == 1 ? 8 : 4, max_per_unit);
  const u64 head_and_tail = config.is_ragged ? (vectors_in_sector + 1) * widest : 0;
  config.group = row_group_size(target, vectors, plan.width, widest, usual_per_unit, head_and_tail);
  while (config.group < max_group && config.group * max_per_unit < vectors) config.group *= 2;
  if (config.group * max_per_unit >= vectors) {
    config.vectors_per_unit = static_cast<u32>(divide_up(vectors, config.group));
  } else {
    config.group = default_cube_dim;
    config.vectors_per_unit = static_cast<u32>(usual_per_unit);
    plan.parts = divide_up(vectors, default_cube_dim * usual_per_unit);
  }
  plan.units = std::max(config.group, default_cube_dim);
  return plan;
}

/// The weight and the bias are rows, or have no elements if there is none. Nothing overlaps the output, except the
/// input in place.
template <class In, class Weight, class Out>
void launch_norm(const DeviceOrStream& on, Norm norm, f64 epsilon, const TensorView<In>& in,
                 const TensorView<Weight>& weight, const TensorView<Weight>& bias, const TensorView<Out>& out) {
  using Acc = real_t<In, Out>;
  const Target target = on.target();
  NormPlan plan =
      plan_norm(target, Layout(in), Layout(weight), Layout(bias), Layout(out), full_width<In, Out>, sizeof(Acc));
  plan.config.norm = norm;
  const u64 length = plan.in.shape.back(), rows = plan.in.count() / length;
  const Acc root_epsilon = scaled_root_of<Acc>(epsilon);
  const auto launch = [&](NormStage stage, const Buffer<Acc>& statistics, const Buffer<Acc>& scalings) {
    plan.config.stage = stage;
    on.launch(norm_kernel<In, Weight, Out>(),
              Launch{divide_up(rows * plan.parts, plan.units / plan.config.group), plan.units, plan.width}, plan.config,
              epsilon, root_epsilon, rows, plan.parts, plan.in.origin % (vectors_in_sector * plan.width),
              plan.in.applied_to(in), weight, bias, plan.out.applied_to(out), statistics, scalings);
  };
  if (plan.parts == 1) return launch(plan.config.stage, {}, {});

  const Buffer<Acc> statistics = on.scratch<Acc>(rows * plan.parts * RowStatistics<Acc>::size);
  const Buffer<Acc> scalings = on.scratch<Acc>(rows * RowScaling<Acc>::size);
  launch(NormStage::part_statistics, statistics, {});
  const u32 merging_units = plan.parts <= 4 * target.plane_dim() ? target.plane_dim() : default_cube_dim;
  on.launch(merge_statistics_kernel<Acc, In>(), Launch{rows, merging_units}, norm, epsilon, root_epsilon, length,
            plan.parts, plan.in.applied_to(in), statistics, scalings);
  launch(NormStage::apply_to_parts, {}, scalings);
}

}  // namespace cube::ops::detail
