// What a specialization does with its buffers, as far as a failure can spread or end through it.
#pragma once

#include <cube/ir/analysis/store_formulas.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::detail {

/// What a piece of work does with a range of memory.
struct alignas(8) Usage {
  u32 parameter = 0;
  bool reads = false, writes = false;
  bool is_writable = false;  ///< Its parameter is not const, whether or not the kernel stores to it.
  bool is_filled = false;    ///< It is known without a proof that each byte is written.
};

struct Footprint {
  /// A number that the formulas need from each launch.
  struct Input {
    ir::Op op;
    u32 parameter, axis;
  };

  [[gnu::cold]] explicit Footprint(const ir::Function& traced)
      : units(traced.signature.geometry.units),
        fills_outputs(traced.signature.options.fills_outputs || traced.signature.options.detail_fills_outputs) {
    const std::vector<ir::Parameter>& parameters = traced.signature.parameters;
    const std::vector<u8> read = read_parameters(traced), written = written_parameters(traced);
    const bool is_opaque = traced.signature.source != nullptr;
    std::vector<u8> is_output(parameters.size());
    for (u32 i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].is_buffer()) continue;
      const bool is_writable = parameters[i].writable;
      buffers.push_back({i, is_opaque || read[i] != 0, is_opaque ? is_writable : written[i] != 0, is_writable});
      is_output[i] = written[i] != 0 && read[i] == 0;
    }
    if (!is_opaque && !fills_outputs) formulas = ir::StoreFinder(traced, is_output).run();
    for (const ir::StoreFormulas::Term& term : formulas.terms) {
      if (!is_launch_info(term.op)) continue;
      const auto [parameter, axis] = term.attributes.get<ir::ArgumentAttributes>();
      inputs.push_back({term.op, parameter, axis});
    }
  }

  Dim3 units;
  bool fills_outputs;  ///< Its author vouches that it stores to every element of each argument that it writes.
  std::vector<Usage> buffers;
  ir::StoreFormulas formulas;
  std::vector<Input> inputs;
};

}  // namespace cube::detail
