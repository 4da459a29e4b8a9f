// Maps each tile to the registers or the shared memory that hold it, and gives it to each use in the form that it
// needs.
#pragma once

#include <cube/passes/tiles/gpu/convert.hpp>
#include <cube/passes/tiles/scalar_code.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

class TileValues {
 public:
  explicit TileValues(Context& ctx) : ctx_(ctx), forms_(ctx.graph.function.value_count()) {}

  void define(Value tile, const Registers& registers) { form_of(tile).registers.push_back(registers); }
  void define(Value tile, const SharedTile& shared) { form_of(tile).shared.push_back(shared); }

  /// Forgets afterwards what is defined in a region.
  void in_scope(FunctionRef<void()> lower_region) {
    const std::size_t outer = history_.size();
    lower_region();
    for (; history_.size() > outer; history_.pop_back()) {
      const auto [tile, registers, shared] = history_.back();
      Forms& forms = forms_[tile.id];
      forms.registers.erase(forms.registers.begin() + registers, forms.registers.end());
      forms.shared.erase(forms.shared.begin() + shared, forms.shared.end());
    }
  }

  /// Without a layout, it is the one in which the tile has been computed.
  Registers registers(Value tile) {
    const TileGraph::View view = graph_.view(tile);
    ctx_.multiplies.finish(view.source);
    const std::vector<Registers>& known = forms_[view.source.id].registers;
    if (known.empty() || graph_.is_generated(tile) || ctx_.plan.is_copied(tile))
      return registers(tile, ctx_.plan.layout(tile));
    return view.is_transposed ? known[0].transposed() : known[0];
  }

  Registers registers(Value tile, const Layout& layout) {
    const TileGraph::View view = graph_.view(tile);
    if (view.source != tile) {
      return view.is_transposed ? registers(view.source, layout.transposed()).transposed()
                                : registers(view.source, layout);
    }
    ctx_.multiplies.finish(tile);
    const Forms& forms = forms_[tile.id];
    if (const auto known = std::ranges::find(forms.registers, layout, &Registers::layout);
        known != forms.registers.end())
      return *known;
    Registers made = empty(graph_.shape(tile), layout);
    // A pipeline asks for the indices of a later iteration's gather before their maps have been lowered.
    const bool is_ahead = forms.registers.empty() && forms.shared.empty();
    if (const Node& node = graph_.function.definition(tile); graph_.is_generated(tile) || is_ahead) {
      made = node.op == Op::tile_index ? indices(node, layout) : map(node, layout);
    } else if (ctx_.plan.is_copied(tile)) {
      read_shared(ctx_, forms.shared[0], made);
    } else {
      made = convert(ctx_, forms.registers[0], layout);
    }
    define(tile, made);
    return made;
  }

  /// The tile as an operand in shared memory, contiguous along `inner`. It stays there for the rest of its uses in the
  /// region of the current statement.
  SharedTile shared(Value tile, Bits inner) {
    const TileGraph::View view = graph_.view(tile);
    if (view.source != tile) {
      const SharedTile stored = shared(view.source, view.oriented(inner));
      return view.is_transposed ? stored.transposed() : stored;
    }
    const std::vector<SharedTile>& known = forms_[tile.id].shared;
    if (const auto found = std::ranges::find(known, inner, &SharedTile::inner); found != known.end()) return *found;
    const Bits shape = graph_.shape(tile);
    const Registers from =
        graph_.is_generated(tile) || ctx_.plan.is_copied(tile)
            ? registers(tile, spread_layout(ctx_.units, shape, inner,
                                            lowest_bits(shape & inner, log2(detail::max_access_bytes /
                                                                            bytes_of(graph_.scalar(tile))))))
            : registers(tile);
    const SharedTile made =
        ctx_.allocate_operand(graph_.scalar(tile), shape, inner, graph_.lifetime(tile, ctx_.statement->parent).last);
    write_shared(ctx_, made, from);
    ctx_.sync.fence_for_groups();
    define(tile, made);
    return made;
  }

  /// Computes a tile_map. One without a result runs once for each position.
  Registers map(const Node& node, const Layout& layout) {
    Registers made = empty(shape_of(node), layout);
    std::map<u32, Registers> operands;
    for (const Value operand : graph_.operands(node))
      operands.try_emplace(operand.id, registers(operand, layout.within(graph_.shape(operand))));
    const auto compute = [&] {
      for (const Bits at : positions_of(made.own()))
        made[at] =
            ctx_.lowering.apply(node, [&](const Node& element) { return operands.at(element.operands[0].id)[at]; });
    };
    node.results.size() == 0 ? ctx_.in_first_replica(layout, compute) : compute();
    return made;
  }

  /// Registers without values yet. It refuses a tile that is too large for them.
  Registers empty(Bits shape, const Layout& layout) const {
    constexpr u64 max_elements = 256;
    if (const u64 elements = count_of(shape & ~layout.spread()); elements > max_elements) {
      detail::fail<LaunchError>({detail::message_prefix(graph_.function.signature.name, ctx_.builder.location),
                                 "a tile of ", shape_text(shape), " gives each of ", ctx_.units.count(), " units ",
                                 elements, " elements, and their registers hold up to ", max_elements, ". ",
                                 remedy_for_large_tile()});
    }
    return {shape, layout};
  }

 private:
  std::string remedy_for_large_tile() const {
    const Function& function = graph_.function;
    if (ctx_.units.count() == function.capabilities().max_cube_dim) return "Loop over smaller tiles";
    const Node* const bound = ctx_.units.count() == 1 ? first_statement_bound_to_units(function) : nullptr;
    if (bound == nullptr) return "Launch more units, or loop over smaller tiles";
    return detail::text({"Give the launch its units: cube cannot choose them, because of the unit-level code at ",
                         bound->location.file, ":", bound->location.line});
  }

  struct Forms {
    std::vector<Registers> registers;
    std::vector<SharedTile> shared;
  };
  /// How many forms a tile had before one was added.
  struct Change {
    Value tile;
    std::ptrdiff_t registers, shared;
  };

  Forms& form_of(Value tile) {
    Forms& forms = forms_[tile.id];
    history_.push_back({tile, std::ssize(forms.registers), std::ssize(forms.shared)});
    return forms;
  }

  Registers indices(const Node& node, const Layout& layout) const {
    const Bits axis = axis_bits(node.get<TileAttributes>().axis);
    const Int first = ctx_.first_along(axis, layout);
    Registers made(shape_of(node), layout);
    for (const Bits at : positions_of(made.own())) made[at] = first + coordinate(at, axis);
    return made;
  }

  Context& ctx_;
  const TileGraph& graph_ = ctx_.graph;
  std::vector<Forms> forms_;  // by value
  std::vector<Change> history_;
};

/// A tile that a loop carries or a branch yields, or that is loaded an iteration ahead. Each slot holds one vector.
class RegisterVariable {
 public:
  RegisterVariable(const Context& ctx, Scalar type, const Registers& like, std::vector<Bits> lanes)
      : code_(ctx.code),
        like_(like),
        lanes_(std::move(lanes)),
        positions_(positions_of(like.own() & ~union_of(lanes_))) {
    for (std::size_t i = 0; i < positions_.size(); ++i)
      slots_.push_back(code_.variable(Type::of(type, 1U << lanes_.size())));
  }

  const Layout& layout() const { return like_.layout; }

  void write(const Registers& from) const {
    for (std::size_t i = 0; i < slots_.size(); ++i) code_.store(slots_[i], from.pack(code_, positions_[i], lanes_));
  }

  Registers read() const {
    Registers to = like_;
    for (std::size_t i = 0; i < slots_.size(); ++i) to.unpack(code_, positions_[i], lanes_, code_.load(slots_[i]));
    return to;
  }

 private:
  const Code& code_;
  Registers like_;
  std::vector<Bits> lanes_, positions_;
  std::vector<Value> slots_;
};

}  // namespace cube::ir::tiles::gpu
