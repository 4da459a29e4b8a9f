// Runs one kernel when a device opens, to learn what its driver does not state or states wrongly.
//
// Vulkan allows an inexact division, an inexact root, and an fma that rounds twice. The instructions are trusted only
// if they get the hardest cases right, and otherwise they are emulated.
#pragma once

#include <array>
#include <cube/devices/vulkan/memory.hpp>
#include <cube/devices/vulkan/pipeline.hpp>
#include <cube/ir/evaluate.hpp>
#include <vector>

namespace cube::detail::vulkan {

class Probe {
 public:
  /// Throws if the device gives wrong results.
  static Capabilities complete(const Capabilities& stated, const Gpu& gpu, Queue& queue, Memory& memory) {
    Probe probe(stated);
    probe.run(gpu, queue, memory);
    return probe.judge(gpu.adapter);
  }

 private:
  using Term = codegen::spirv::Term;
  static constexpr u32 units = 128, cubes = 4, iterations = 70'000;
  static constexpr std::array tested_ops{ir::Op::div, ir::Op::sqrt, ir::Op::fma, ir::Op::mul};

  /// Each unit has one row of u64, in which a result replaces the first of its three operands.
  static constexpr u32 plane_column = 0, loop_column = 1, half_column = 2, row_words = 5 + 2 * 3 * tested_ops.size();
  static u32 column_of(Scalar type, u32 op) { return 5 + 3 * (2 * op + (type == Scalar::f64 ? 1 : 0)); }

  explicit Probe(const Capabilities& stated) : device_(stated), given_(std::size_t{units} * cubes * row_words) {
    if (stated.types.contains(Scalar::f64)) types_.push_back(Scalar::f64);
    for (u32 unit = 0; unit < units * cubes; ++unit) {
      u64* const row = &given_[std::size_t{unit} * row_words];
      row[loop_column] = unit == 0 ? iterations : 0;
      // In f16, 24 times an odd significand lies on a midpoint. The smallest subnormal then decides the rounding.
      std::ranges::copy(std::array<u64, 3>{0x4e00, 0x3c01 + 2 * (unit / 2), 1 | unit % 2 << 15}, row + half_column);
      for (const Scalar type : types_) {
        for (u32 op = 0; op < tested_ops.size(); ++op)
          std::ranges::copy(hard_case(tested_ops[op], type, unit), row + column_of(type, op));
      }
    }
  }

  static std::array<u64, 3> hard_case(ir::Op op, Scalar type, u32 unit) {
    const codegen::spirv::Ieee format(type);
    const u32 p = format.fraction_bits;
    const auto number = [&](u64 significand, int exponent = 0) {
      return static_cast<u64>(format.bias + exponent) << p | (significand & (format.hidden_bit - 1));
    };
    const u64 random = ir::mix(unit, 1) >> (63 - p) | format.hidden_bit | 1, other = ir::mix(unit, 2) >> 12;
    if (op == ir::Op::mul) return {unit + 1, number(0, 1), 0};  // a subnormal
    if (op == ir::Op::fma) return {number(random), number(other), number(0, 1) | format.sign};
    // The root of 1 and an odd number of last places lies just below a midpoint.
    if (op == ir::Op::sqrt)
      return {unit % 2 == 0 ? number(unit + 1) : number(random, static_cast<int>(unit % 201) - 100), 0, 0};
    if (unit % 8 == 0)
      return {number(other, format.bias), number(random, format.bias), 0};  // The reciprocal is subnormal.
    // With q * b = 1 modulo 2^(p + 2), the quotient of (q * b - 1) and b lies next to the midpoint q.
    u64 inverse = random;
    for (int step = 0; step < 5; ++step) inverse *= 2 - random * inverse;
    const auto dividend =
        static_cast<u64>(ir::evaluation::UnsignedWide{inverse & (4 * format.hidden_bit - 1)} * random >> (p + 2));
    return {number(dividend), number(random), 0};
  }

  ir::Function kernel() const {
    ir::Signature signature{.name = "probe", .target = make_target(device_), .geometry = {.units = units}};
    signature.parameters.push_back(
        {.kind = ir::ParameterKind::array, .type = ir::Type::of(Scalar::u64), .writable = true});
    codegen::spirv::add_hidden_parameters(signature);
    ir::Function function(signature);
    ir::Builder builder(function);
    const auto position = [&](ir::Op op) { return Term(builder, builder.value(op, ir::Type::of(Scalar::u32))); };
    const Term first =
        ((position(ir::Op::cube_index) * units + position(ir::Op::unit_index)) * row_words).to(Scalar::u64);
    const ir::Value rows = builder.value(ir::Op::buffer, ir::Type::of(Scalar::u64).pointer_in(ir::Space::global));
    const auto cell = [&](u32 column) { return builder.value(ir::Op::offset, {rows, (first + column).value()}); };
    const auto read = [&](u32 column, Scalar type) {
      return Term(builder, builder.value(ir::Op::load, {cell(column)})).to(unsigned_type(type)).as(type).value();
    };
    const auto write = [&](u32 column, ir::Value x) {
      builder.add(ir::Op::store, {cell(column), Term(builder, x).bits().to(Scalar::u64).value()});
    };

    write(plane_column,
          builder.value(ir::Op::ballot, {builder.zero(function.mask_type()), builder.constant(ir::boolean, 1)}));
    const Term count(builder, read(loop_column, Scalar::i32));
    write(loop_column, count_down(count, 1, count.like(0), [](Term state, Term) { return state * 3 + 1; }).value());
    const auto test = [&](ir::Op op, Scalar type, u32 column) {
      const ir::Value x[] = {read(column, type), read(column + 1, type), read(column + 2, type)};
      write(column, builder.value(op, {x, info(op).operands.size()}));
    };
    if (device_.spirv.computes_f16) test(ir::Op::fma, Scalar::f16, half_column);
    for (const Scalar type : types_) {
      for (u32 op = 0; op < tested_ops.size(); ++op) test(tested_ops[op], type, column_of(type, op));
    }
    builder.add(ir::Op::exit, {});
    return open_counted_loops(function);
  }

  void run(const Gpu& gpu, Queue& queue, Memory& memory) {
    const ir::Function function = kernel();
    const codegen::spirv::ParameterLayout layout(function);
    const Pipeline pipeline(gpu, function, codegen::spirv::Emitter(function, layout).run());
    const u64 bytes = given_.size() * sizeof(u64), rows = memory.pinned.allocate(bytes);
    const ScopeExit release([&] { memory.pinned.release(rows); });
    std::memcpy(host_pointer(rows), given_.data(), bytes);
    const u64 constants[] = {0, memory.locate(rows).on_gpu};
    memory.record(nullptr, bytes,
                  [&](VkCommandBuffer commands) { pipeline.dispatch(commands, cubes, constants, sizeof constants); });
    queue.wait(queue.latest());
    found_.resize(given_.size());
    std::memcpy(found_.data(), host_pointer(rows), bytes);
  }

  bool is_exact(ir::Op op, Scalar type, u32 column) const {
    for (std::size_t at = column; at < given_.size(); at += row_words) {
      u64 expected = 0;
      ir::evaluate(op, {type, type, 1, &expected, &given_[at], &given_[at + 1], &given_[at + 2]});
      if (found_[at] != expected) return false;
    }
    return true;
  }

  Capabilities judge(const Adapter& adapter) {
    for (std::size_t at = plane_column; at < found_.size(); at += row_words) {
      if (found_[at] == ir::first_units(device_.plane_dim)) continue;
      fail<DeviceError>({"the driver ", adapter.driver(), " says that a subgroup has ", device_.plane_dim,
                         " invocations, but does not run them so. It would give wrong results"});
    }
    u32 state = 0;
    for (u32 k = 0; k < iterations; ++k) state = state * 3 + 1;
    if (found_[loop_column] != state)
      fail<DeviceError>(
          {"the driver ", adapter.driver(), " ends long loops early, so it would give wrong results. Use a newer one"});

    ScalarSet* const findings[] = {&device_.spirv.exact_division, &device_.spirv.exact_sqrt, &device_.fma_types,
                                   &device_.subnormal_types};
    for (const Scalar type : types_) {
      for (u32 op = 0; op < tested_ops.size(); ++op) {
        if (is_exact(tested_ops[op], type, column_of(type, op))) findings[op]->insert(type);
      }
    }
    if (device_.spirv.computes_f16 && is_exact(ir::Op::fma, Scalar::f16, half_column))
      device_.fma_types.insert(Scalar::f16);
    // Without the execution mode, each instruction may flush or not.
    for (const Scalar type : types_) {
      if (!device_.spirv.preserves_subnormals.contains(type))
        device_.subnormal_types = device_.subnormal_types.without(type);
    }
    // For the tests, whose driver is better at these than some GPUs.
    if (environment_enables("CUBE_DETAIL_VULKAN_EMULATES")) {
      device_.spirv.exact_division = device_.spirv.exact_sqrt = device_.fma_types = {};
      device_.native_atomic_add = device_.native_atomic_add.without(Scalar::f32);
      device_.spirv.computes_f16 = device_.spirv.has_visibility_chains = false;
    }
    if (device_.subnormal_types.contains(Scalar::f32)) device_.subnormal_types.insert(Scalar::bf16);
    return device_;
  }

  Capabilities device_;
  std::vector<Scalar> types_{Scalar::f32};
  std::vector<u64> given_, found_;
};

}  // namespace cube::detail::vulkan
