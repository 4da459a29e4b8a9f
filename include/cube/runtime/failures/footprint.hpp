// Which buffers a specialization reads and writes, which decides how its launches spread and clear taints.
#pragma once

#include <cube/ir/analysis/store_formulas.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::detail {

/// What a piece of work does with one buffer. It is aligned so that a launch copies it as one word.
struct alignas(8) Usage {
  u32 parameter = 0;
  bool reads = false, writes = false;
  bool is_writable = false;  ///< Its parameter is not const, whether or not the kernel stores to it.
  bool is_filled = false;    ///< It is known without a proof that each byte is written.
};

struct Footprint {
  /// A size, stride or scalar that the formulas need from each launch.
  struct Input {
    ir::Op op;
    u32 parameter, axis;
  };

  explicit Footprint(const ir::Function& traced)
      : units(traced.signature.geometry.units), fills_outputs(traced.signature.options.fills_outputs) {
    const std::vector<ir::Parameter>& parameters = traced.signature.parameters;
    const std::vector<u8> read = read_parameters(traced), written = written_parameters(traced);
    const bool is_cuda_source = traced.signature.source != nullptr;
    std::vector<u8> is_output(parameters.size());
    for (u32 i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].is_buffer()) continue;
      const bool is_writable = parameters[i].writable;
      buffers.push_back(
          {i, is_cuda_source || read[i] != 0, is_cuda_source ? is_writable : written[i] != 0, is_writable});
      is_output[i] = written[i] != 0 && read[i] == 0;
    }
    if (!is_cuda_source && !fills_outputs) formulas = ir::StoreFinder(traced, is_output).run();
    for (const ir::StoreFormulas::Term& term : formulas.terms) {
      if (!is_launch_info(term.op)) continue;
      const auto [parameter, axis] = term.attributes.get<ir::ArgumentAttributes>();
      inputs.push_back({term.op, parameter, axis});
    }
  }

  Dim3 units;
  bool fills_outputs;  ///< The kernel promises that, so it needs no formulas.
  std::vector<Usage> buffers;
  ir::StoreFormulas formulas;
  std::vector<Input> inputs;
};

}  // namespace cube::detail
