// Branches, calls and the other ways to stop or pause a thread.
#include <algorithm>
#include <cstring>

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

constexpr u64 local_limit = 512 << 10, call_depth_limit = 4096;

Op bra(Decoder& d) {
  d.take("uni");
  d.falls_through = false;
  return [edge = d.builder.edge_to(d.next().name)](Warp& w, Mask lanes) { w.jump(lanes, w.grid.program.edges[edge]); };
}

Op brx(Decoder& d) {
  d.ignore({"idx", "uni"});
  const Row index = d.source(u32_type);
  const auto* labels = d.builder.find_targets(d.next().name);
  if (!labels) d.invalid("expected a .branchtargets list");
  std::vector<u32> edges;
  for (std::string_view label : *labels) edges.push_back(d.builder.edge_to(label));
  d.falls_through = false;
  return [=](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      if (u32(w[index][lane]) >= edges.size()) w.fault(Fault::Kind::trap, lane, "brx.idx index out of range");
      w.jump(lane_bit(lane), w.grid.program.edges[edges[u32(w[index][lane])]]);
    });
    w.reschedule();
  };
}

// A call's arguments and results, as .param variables in the caller's frame.
struct CallSite {
  std::vector<Parameter> results, arguments;
};

u64 frame_base(const Thread& thread) { return thread.calls.empty() ? 0 : thread.calls.back().base; }

void copy_parameters(Warp& w, int lane, const std::vector<Parameter>& from, u64 from_base,
                     const std::vector<Parameter>& to, u64 to_base) {
  if (!std::ranges::equal(from, to, {}, &Parameter::size, &Parameter::size))
    w.fault(Fault::Kind::invalid_ptx, lane, "a call does not match its function's signature");
  std::byte* local = w.threads[lane].local.data();
  for (std::size_t i = 0; i < from.size(); ++i)
    std::memcpy(local + to_base + to[i].offset, local + from_base + from[i].offset, from[i].size);
}

void enter(Warp& w, int lane, const Function& callee, const CallSite& site) {
  Thread& thread = w.threads[lane];
  CallFrame frame{&callee,       w.pc, round_up(thread.local.size(), callee.frame_alignment), thread.local.size(),
                  &site.results, {}};
  if (frame.base + callee.frame_bytes > local_limit || thread.calls.size() >= call_depth_limit)
    w.fault(Fault::Kind::illegal_address, lane, "stack overflow");
  thread.local.resize(frame.base + callee.frame_bytes, poison_byte);
  copy_parameters(w, lane, site.arguments, frame_base(thread), callee.parameters, frame.base);
  if (std::ranges::count(thread.calls, &callee, &CallFrame::function))
    for (Row row = 0; row < callee.row_count; ++row) frame.saved_rows.push_back(w[callee.first_row + row][lane]);
  for (const Preset& preset : callee.presets)
    if (preset.kind == Preset::frame_address) w[preset.row][lane] = frame.base + preset.value;
  thread.calls.push_back(std::move(frame));
  w.in_call |= lane_bit(lane);
  w.jump(lane_bit(lane), callee.start);
  w.reschedule();
}

void leave(Warp& w, int lane) {
  Thread& thread = w.threads[lane];
  const CallFrame frame = std::move(thread.calls.back());
  thread.calls.pop_back();
  if (!frame.results->empty())
    copy_parameters(w, lane, frame.function->results, frame.base, *frame.results, frame_base(thread));
  thread.local.resize(frame.caller_top);
  for (std::size_t i = 0; i < frame.saved_rows.size(); ++i)
    w[frame.function->first_row + Row(i)][lane] = frame.saved_rows[i];
  if (thread.calls.empty()) w.in_call &= ~lane_bit(lane);
  w.jump(lane_bit(lane), frame.return_pc);
  w.reschedule();
}

void call_external(Warp& w, int lane, const Function& callee, const CallSite& site) {
  std::byte* frame = w.threads[lane].local.data() + frame_base(w.threads[lane]);
  std::vector<u64> arguments;
  for (const Parameter& argument : site.arguments)
    std::memcpy(&arguments.emplace_back(), frame + argument.offset, std::min(argument.size, sizeof(u64)));
  u64 value = 0;
  if (!call_builtin(w, lane, callee.name, arguments, value))
    w.fault(Fault::Kind::unsupported, lane, "unsupported call to the external function " + callee.name);
  for (const Parameter& result : site.results)
    std::memcpy(frame + result.offset, &value, std::min(result.size, sizeof value));
}

std::vector<Parameter> parameter_list(Decoder& d) {
  std::vector<Parameter> list;
  if (!d.remaining() || d.peek().kind != Operand::list) return list;
  for (const Operand& operand : d.next().items) {
    const Symbol symbol = operand.kind == Operand::named ? d.symbol(operand) : Symbol{};
    if (symbol.space != Space::frame) d.unsupported("arguments that are not .param variables");
    list.push_back({symbol.value, symbol.bytes});
  }
  return list;
}

Op call(Decoder& d) {
  d.take("uni");
  CallSite site{parameter_list(d), {}};
  const Symbol target = d.symbol(d.next());
  site.arguments = parameter_list(d);
  Row pointer = target.row;
  if (target.kind == Symbol::function) {
    d.builder.function.callees.insert(u32(target.value));
    pointer = d.builder.constant(function_window + target.value);
  } else {
    if (target.kind != Symbol::reg) d.invalid("expected a function");
    d.builder.function.calls_indirectly = true;
    d.next();  // its prototype
  }
  return [=, direct = target.kind == Symbol::function](Warp& w, Mask lanes) {
    const auto& functions = w.grid.program.functions;
    for_lanes(lanes, [&](int lane) {
      const u64 index = w[pointer][lane] - function_window;
      if (index >= functions.size() || functions[index].is_kernel || !(direct || functions[index].address_taken))
        w.fault(Fault::Kind::illegal_address, lane, "call to " + hex(w[pointer][lane]) + ", which is no function,");
      (functions[index].is_defined ? enter : call_external)(w, lane, functions[index], site);
    });
  };
}

Op exit(Decoder& d) {
  d.falls_through = false;
  return [](Warp& w, Mask lanes) { w.exit(lanes); };
}

Op ret(Decoder& d) {
  d.take("uni");
  if (d.builder.function.is_kernel) return exit(d);
  d.falls_through = false;
  return [](Warp& w, Mask lanes) { for_lanes(lanes, [&](int lane) { leave(w, lane); }); };
}

// trap and brkpt.
Op trap(Decoder& d) {
  return [what = d.spelling()](Warp& w, Mask lanes) { w.fault(Fault::Kind::trap, first_lane(lanes), what); };
}

Op nanosleep(Decoder& d) {
  return [time = d.source(d.type())](Warp& w, Mask lanes) {
    w.grid.slept += u32(w[time][first_lane(lanes)]);
    w.yield();
  };
}

// Launches never overlap, so there is nothing to wait for or to release.
Op griddepcontrol(Decoder& d) {
  d.must_choose({"launch_dependents", "wait"});
  return no_op();
}

Op pmevent(Decoder& d) {
  d.take("mask");
  d.immediate();
  return no_op();
}

Op setmaxnreg(Decoder& d) {
  d.must_choose({"inc", "dec"});
  d.type();
  if (const u64 count = d.immediate(); count < 24 || count > 256 || count % 8) d.invalid("bad register count");
  return aligned(d, [](Warp&) {});
}

}  // namespace

Opcodes control_opcodes() {
  return {{"bra", bra},
          {"brx", brx},
          {"call", call},
          {"ret", ret},
          {"exit", exit},
          {"trap", trap},
          {"brkpt", trap},
          {"nanosleep", nanosleep},
          {"griddepcontrol", griddepcontrol},
          {"pmevent", pmevent},
          {"setmaxnreg", setmaxnreg}};
}

}  // namespace simgpu::ptx
