// Writes a dot with the engine that its plan names.
#pragma once

#include <cube/passes/tiles/gpu/block_dot.hpp>
#include <cube/passes/tiles/gpu/values.hpp>
#include <map>
#include <optional>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The fragments of one operand of mma. From shared memory, ldmatrix loads each when it is first needed.
class Fragments {
 public:
  Fragments(const Context& ctx, Role role, Scalar type, const Registers& registers)
      : ctx_(ctx), type_(type), bits_(fragment_bits(lane_table(role, type))), registers_(&registers) {}

  /// `planes` is the layout of the accumulator.
  Fragments(const Context& ctx, Role role, const SharedTile& tile, const Layout& planes)
      : ctx_(ctx),
        type_(tile.type),
        bits_(fragment_bits(lane_table(role, tile.type))),
        is_transposed_((tile.inner == column_bits) != (role == Role::a)),
        matrices_(bits_.begin() + log2(bank_bytes / bytes_of(tile.type)), bits_.end()) {
    // One instruction loads four matrices, which is two fragments of b if the plane has more than one.
    const Bits more_columns = lowest_bit(tile.shape & column_bits & ~planes.spread() & ~position(0, 7));
    if (role == Role::b && more_columns != 0) matrices_.push_back(second_ = more_columns);
    // Eight lanes give the addresses of the rows of each matrix.
    Layout rows = planes.within(role == Role::a ? row_bits : column_bits);
    for (u32 i = 0; i < log2(mma_lanes); ++i)
      rows.steps[i] = i < 3 ? along(~tile.inner, 1U << i) : i - 3 < matrices_.size() ? matrices_[i - 3] : 0;
    addresses_.emplace(ctx, tile, rows);
  }

  Value operator[](Bits at) {
    if (registers_ != nullptr) return registers_->pack(ctx_.code, at, bits_);
    if (!loaded_.contains(at)) load(at & ~second_);
    return loaded_[at];
  }

 private:
  void load(Bits at) {
    const Code& code = ctx_.code;
    const MatricesAttributes attributes{static_cast<u8>(1U << matrices_.size()), is_transposed_};
    const Value rows = addresses_->pointer(at, detail::max_access_bytes / bytes_of(type_));
    const std::vector<Value> words = code.lanes_of(ctx_.builder.value(Op::load_matrices, {rows}, attributes));
    const Type fragment = Type::of(type_, 1U << bits_.size());
    const std::size_t count = fragment.bytes() / bank_bytes;
    for (std::size_t first = 0; first < words.size(); first += count)
      loaded_[first == 0 ? at : at | second_] = code.transmute(code.vector_of({&words[first], count}), fragment);
  }

  const Context& ctx_;
  Scalar type_;
  std::vector<Bits> bits_;
  const Registers* registers_ = nullptr;
  bool is_transposed_ = false;
  std::vector<Bits> matrices_;  // the bits in which the matrices of one ldmatrix differ
  Bits second_ = 0;             // the one of those that leads to another fragment
  std::optional<SharedAddresses> addresses_;
  std::map<Bits, Value> loaded_;
};

/// The accumulators of wgmma, which it updates in place: one array for each 64 rows of a group.
class GroupAccumulators {
 public:
  GroupAccumulators(const Context& ctx, const Node& dot)
      : code_(ctx.code),
        like_(shape_of(dot), ctx.plan.dot(dot).layout),
        order_(fragment_bits(lane_table(Role::sum, Scalar::f32))) {
    detail::append_range(order_, each_bit(like_.own() & column_bits & ~union_of(order_)));
    for (const Bits block : positions_of(like_.own() & ~union_of(order_)))
      arrays[block] = code_.local_array(ctx.graph.scalar(dot.result()), 1U << order_.size());
  }

  u32 columns() const { return 2U << order_.size(); }
  const Layout& layout() const { return like_.layout; }

  void write(const Registers& from) const {
    for_each_element([&](Bits at, Value pointer) { code_.store(pointer, from[at]); });
  }

  Registers read() const {
    Registers to = like_;
    for_each_element([&](Bits at, Value pointer) { to[at] = code_.load(pointer); });
    return to;
  }

  std::map<Bits, Value> arrays;  ///< by the position of their first row

 private:
  void for_each_element(FunctionRef<void(Bits, Value)> visit) const {
    const std::vector<Bits> positions = positions_of(order_);
    for (const auto& [block, array] : arrays) {
      for (u32 k = 0; k < positions.size(); ++k) visit(block | positions[k], code_.offset(array, code_.word(k)));
    }
  }

  const Code& code_;
  Registers like_;
  std::vector<Bits> order_;
};

class DotWriter {
 public:
  /// Fetches the operands. `overlapped` is work that is best begun once the tensor cores have some of their own.
  DotWriter(Context& ctx, TileValues& values, const Node& dot, FunctionRef<void()> overlapped)
      : ctx_(ctx), plan_(ctx.plan.dot(dot)), type_(ctx.graph.scalar(dot.operands[0])), overlapped_(overlapped) {
    if (ctx.plan.has_a_in_registers(dot)) {
      a_registers_ = values.registers(dot.operands[0], plan_.a_layout(type_));
    } else {
      a_ = values.shared(dot.operands[0], ctx.plan.operand_inner(dot, Role::a));
    }
    b_ = values.shared(dot.operands[1], ctx.plan.operand_inner(dot, Role::b));
  }

  /// Returns the number of commit groups, all of which are still in flight.
  u32 begin_with_groups(const GroupAccumulators& accumulators, bool overwrites) const {
    order_reads();
    const u32 width = detail::max_access_bytes / bytes_of(type_);
    const Value b = block_of_group(*b_, column_bits, 0);
    GroupMmaAttributes multiply{.b = describe(*b_, row_bits),
                                .columns = accumulators.columns(),
                                .steps = static_cast<u16>(depth() / step()),
                                .overwrites = overwrites};
    if (a_) multiply.a = describe(*a_, column_bits);
    std::vector<std::vector<Value>> operands;
    for (const auto& [block, array] : accumulators.arrays) {
      if (a_) {
        operands.push_back({array, b, block_of_group(*a_, row_bits, block)});
        continue;
      }
      // The array only names the fragments for the `check` device, which tracks memory and not registers.
      operands.push_back({array, b, ctx_.code.local_array(type_, multiply.steps * width)});
      Fragments a(ctx_, Role::a, type_, *a_registers_);
      for (u32 k = 0; k < depth(); k += step()) operands.back().push_back(a[block | position(0, k)]);
    }
    for (const std::vector<Value>& each : operands)
      ctx_.builder.add(a_ ? Op::group_mma : Op::group_mma_rs, each, multiply);
    overlapped_();
    return static_cast<u32>(operands.size());
  }

  /// For the other engines.
  Registers add_to(const Registers& accumulator) const {
    if (plan_.engine == Engine::blocks) {
      overlapped_();
      return add_block_products(ctx_, plan_, *a_, *b_, accumulator);
    }
    order_reads();
    return plan_.engine == Engine::mma ? add_with_planes(accumulator) : add_with_units(accumulator);
  }

 private:
  u32 depth() const { return extent(b_->shape, row_bits); }
  u32 step() const { return depth_bytes / bytes_of(type_); }

  /// Both operands are written before either is read, so one barrier serves both.
  void order_reads() const {
    if (a_) before_access(ctx_, *a_, false);
    before_access(ctx_, *b_, false);
    if (a_) before_access(ctx_, *a_, false);  // A barrier for b has forgotten the read of a.
  }

  /// Points to the rows of a, or the columns of b, that the unit's group multiplies.
  Value block_of_group(const SharedTile& tile, Bits axis, Bits block) const {
    Layout groups = plan_.layout.within(axis);
    std::fill_n(groups.steps.begin(), log2(group_units), 0);
    SharedAddresses addresses(ctx_, tile, {});
    addresses.move_by(ctx_.first_unit_of_plane, groups.steps);
    return addresses.pointer(block, detail::max_access_bytes / bytes_of(type_));
  }

  static SharedOperand describe(const SharedTile& tile, Bits k_axis) {
    return describe_panels(tile, k_axis, all_banks_bytes);
  }

  Registers add_with_planes(Registers sum) const {
    const std::vector<Bits> lanes = fragment_bits(lane_table(Role::sum, type_));
    const Bits blocks = sum.own() & ~union_of(lanes);
    Fragments a = a_ ? Fragments(ctx_, Role::a, *a_, plan_.layout) : Fragments(ctx_, Role::a, type_, *a_registers_);
    Fragments b(ctx_, Role::b, *b_, plan_.layout);
    std::map<Bits, Value> sums;
    for (const Bits at : positions_of(blocks)) sums[at] = sum.pack(ctx_.code, at, lanes);
    for (u32 k = 0; k < depth(); k += step()) {
      for (const Bits column : positions_of(blocks & column_bits)) {
        for (const Bits row : positions_of(blocks & row_bits)) {
          const Value left = a[row | position(0, k)], right = b[position(k, 0) | column];
          sums[row | column] = ctx_.builder.value(Op::mma, {left, right, sums[row | column]});
        }
      }
      if (k == 0) overlapped_();
    }
    for (const auto& [at, vector] : sums) sum.unpack(ctx_.code, at, lanes, vector);
    return sum;
  }

  /// Where the device has no instruction for it, an fma would take dozens.
  Value multiply_add(Value a, Value b, Value c) const {
    Builder& builder = ctx_.builder;
    if (ctx_.graph.function.capabilities().fma_types.contains(builder.type(c).scalar))
      return ctx_.code.multiply_add(a, b, c);
    return builder.value(Op::add, {builder.value(Op::mul, {a, b}), c});
  }

  /// A loop on the device takes four values of k at a time, which keeps the code short.
  Registers add_with_units(const Registers& initial) const {
    const Code& code = ctx_.code;
    const Scalar type = ctx_.scalar_of(initial);
    const u32 unrolled = std::min(depth(), 4U);
    overlapped_();
    const RegisterVariable variable(ctx_, type, initial, {});
    variable.write(initial);
    const auto read = [&](const SharedTile& tile, Bits k_axis, Int steps) {
      const Bits later = tile.shape & k_axis & ~along(k_axis, unrolled - 1);
      Registers part(tile.shape & ~later, plan_.layout.within(~k_axis));
      SharedAddresses addresses(ctx_, tile, part.layout);
      addresses.move_by(steps, each_bit(later));
      read_shared(ctx_, tile, addresses, part);
      for (Value& element : part.values) element = ctx_.builder.cast(element, type);
      return part;
    };
    code.for_(code.word(0), depth() / unrolled, 1,
              [&](Int steps) {
                const Registers a = read(*a_, column_bits, steps), b = read(*b_, row_bits, steps);
                Registers sum = variable.read();
                for (u32 k = 0; k < unrolled; ++k) {
                  for (const Bits at : positions_of(sum.own()))
                    sum[at] = multiply_add(a[(at & row_bits) | position(0, k)], b[position(k, 0) | (at & column_bits)],
                                           sum[at]);
                }
                variable.write(sum);
              },
              {.unroll = 2});
    return variable.read();
  }

  Context& ctx_;
  const DotPlan& plan_;
  Scalar type_;
  FunctionRef<void()> overlapped_;
  std::optional<SharedTile> a_, b_;
  std::optional<Registers> a_registers_;
};

}  // namespace cube::ir::tiles::gpu
