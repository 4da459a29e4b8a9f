// Writes a node's attributes as text, each by its name.
#pragma once

#include <cube/ir/attributes.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/text.hpp>
#include <initializer_list>
#include <string>

namespace cube::ir {

/// Members that have their default value are left out.
class AttributePrinter {
 public:
  static std::string print(const Function& function, const Attributes& attributes) {
    AttributePrinter printer;
    if (const auto text = attributes.text(); text && attributes.family() != Family::constant_array) {
      printer.out_ = detail::quote(function.texts[*text]);
    }
    printer.add_members(attributes);
    return printer.out_;
  }

 private:
  void add_members(const Attributes& all) {
    switch (all.family()) {
      case Family::none:
      case Family::constant:  // It is printed where it is used.
      case Family::print: return;
      case Family::rounding: return flag("unfused", all.get<RoundingAttributes>().is_unfused);
      case Family::axis: return number("axis", all.get<AxisAttributes>().axis);
      case Family::argument: return add(all.get<ArgumentAttributes>());
      case Family::reciprocal: return add(all.get<ReciprocalAttributes>());
      case Family::field: return number("index", all.get<FieldAttributes>().index);
      case Family::constant_array: return add(all.get<ConstantArrayAttributes>());
      case Family::array: return add(all.get<ArrayAttributes>());
      case Family::reinterpret: return detail::append_item(out_, {to_text(all.get<ReinterpretAttributes>().element)});
      case Family::access: return number("cache", static_cast<u64>(all.get<AccessAttributes>().cache));
      case Family::check: return add(all.get<CheckAttributes>());
      case Family::atomic: return add(all.get<AtomicAttributes>());
      case Family::sync: return add(all.get<SyncAttributes>());
      case Family::shuffle: return add(all.get<ShuffleAttributes>());
      case Family::reduce: return add(all.get<ReduceAttributes>().update);
      case Family::matrices: return add(all.get<MatricesAttributes>());
      case Family::block_dot: return add(all.get<BlockDotAttributes>());
      case Family::group_mma: return add(all.get<GroupMmaAttributes>());
      case Family::amx: return number("b_pitch", all.get<AmxAttributes>().b_pitch);
      case Family::tile_copy: return add(all.get<TileCopyAttributes>());
      case Family::queue: return add(all.get<QueueAttributes>());
      case Family::barrier: return add(all.get<BarrierAttributes>());
      case Family::registers: return add(all.get<RegistersAttributes>());
      case Family::tile: return add(all.get<TileAttributes>());
      case Family::assembly: return add(all.get<AssemblyAttributes>());
      case Family::call: return add(all.get<CallAttributes>());
      case Family::parameter: return add(all.get<ParameterAttributes>());
      case Family::branch: return add(all.get<BranchAttributes>());
      case Family::loop: return add(all.get<LoopAttributes>());
    }
  }

  void flag(const char* name, bool is_set) {
    if (is_set) detail::append_item(out_, {name});
  }
  void number(const char* name, u64 value) {
    if (value != 0) detail::append_item(out_, {name, " ", value});
  }
  /// `enumerators` spells all the values of the enumeration, in their order.
  template <class Enum>
  void choice(const char* name, Enum value, std::initializer_list<const char*> enumerators) {
    if (value != Enum{}) detail::append_item(out_, {name, " ", enumerators.begin()[static_cast<int>(value)]});
  }

  void add(Update update) {
    choice("update", update, {"add", "min", "max", "bit_and", "bit_or", "bit_xor", "exchange"});
  }
  void add(ArgumentAttributes read) {
    number("parameter", read.parameter);
    number("axis", read.axis);
  }
  void add(ReciprocalAttributes reciprocal) {
    detail::append_item(out_, {"of ", info(reciprocal.source).name, " as ", name_of(reciprocal.type)});
    add(reciprocal.argument);
    choice("part", reciprocal.part, {"factor", "addend", "shift"});
  }
  void add(ConstantArrayAttributes array) {
    number("length", array.length);
    number("text", array.text);
  }
  void add(ArrayAttributes array) {
    number("length", array.length);
    number("offset", array.offset);
    number("struct_elements", array.struct_elements);
    number("alignment", array.alignment);
  }
  void add(CheckAttributes check) {
    flag("unchecked", check.is_unchecked);
    flag("unmaskable", check.is_unmaskable);
    flag("assertion", check.is_assertion);
    flag("check_error", check.is_check_error);
    flag("whole_message", check.is_whole_message);
    flag("index_narrowed", check.is_index_narrowed);
  }
  void add(AtomicAttributes atomic) {
    add(atomic.update);
    choice("order", atomic.order, {"relaxed", "acquire", "release", "acq_rel", "seq_cst"});
    choice("scope", atomic.scope, {"cube", "device", "system"});
  }
  void add(SyncAttributes sync) {
    flag("cube_wide", sync.is_cube_wide);
    flag("relaxed", sync.is_relaxed);
  }

  void add(ShuffleAttributes shuffle) {
    choice("kind", shuffle.kind, {"index", "bit_xor", "up", "down"});
    flag("named_source", shuffle.has_named_source);
  }
  void add(MatricesAttributes matrices) {
    number("count", matrices.count);
    flag("transposed", matrices.is_transposed);
  }
  void add(const char* name, SharedOperand operand) {
    if (operand.swizzle == 0) return;
    detail::append_item(out_, {name, " {panel_rows ", operand.panel_rows, ", swizzle ", operand.swizzle,
                               operand.is_k_major ? ", k_major}" : "}"});
  }
  void add(GroupMmaAttributes multiply) {
    add("a", multiply.a);
    add("b", multiply.b);
    number("columns", multiply.columns);
    number("steps", multiply.steps);
    flag("overwrites", multiply.overwrites);
  }
  void add(BlockDotAttributes multiply) {
    add("a", multiply.a);
    add("b", multiply.b);
    number("steps", multiply.steps);
    number("rows", multiply.rows);
    number("columns", multiply.columns);
  }
  void add(TileCopyAttributes copy) {
    number("source", copy.source);
    flag("multicast", copy.is_multicast);
  }

  void add(QueueAttributes group) {
    choice("queue", group.queue, {"copies", "stores", "multiplies"});
    number("pending", group.pending);
  }
  void add(BarrierAttributes barrier) {
    number("arrivals", barrier.arrivals);
    flag("only_arrives", barrier.only_arrives);
  }
  void add(RegistersAttributes registers) {
    number("count", registers.count);
    flag("grows", registers.grows);
  }
  void add(TileAttributes tile) {
    number("rows", tile.rows);
    number("columns", tile.columns);
    number("axis", tile.axis);
    flag("second", tile.is_second);
    flag("tf32", tile.allows_tf32);
    number("cache", static_cast<u64>(tile.cache));
  }
  void add(AssemblyAttributes assembly) {
    number("tied_results", assembly.tied_results);
    flag("pure", assembly.is_pure);
    flag("never_reads", assembly.never_reads);
    flag("never_writes", assembly.never_writes);
  }
  void add(CallAttributes call) {
    number("subroutine", call.subroutine);
    number("reads", call.read_end);
    number("writes", call.written_end - call.read_end);
    flag("pure", call.is_pure);
  }
  void add(ParameterAttributes parameter) {
    number("index", parameter.index);
    flag("uniform", parameter.is_uniform);
  }
  void add(BranchAttributes branch) {
    choice("kind", branch.kind, {"plain", "select", "whole_cube"});
    number("origin", branch.origin);
  }
  void add(LoopAttributes loop) {
    number("unroll", loop.unroll);
    flag("plain_step", loop.has_plain_step);
    flag("counted", loop.is_counted);
    number("stages", loop.stages);
  }

  std::string out_;
};

}  // namespace cube::ir
