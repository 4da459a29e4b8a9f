// Maps IR values to C++ variables, and converts between their scalar, bitmask and vector layouts.
#pragma once

#include <cube/codegen/cpu/analysis/control_flow.hpp>
#include <cube/codegen/cpu/analysis/layouts.hpp>
#include <cube/codegen/cpu/prelude.hpp>
#include <cube/codegen/source_writer.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// The C++ expressions that hold one IR value: one for each of its scalars or vectors.
using Exprs = std::vector<std::string>;

/// Variables are declared without initializers and then assigned, because C++ lets a `goto` jump only past those.
class ValueMap {
 public:
  ValueMap(const ir::Function& function, const Gang& gang, const Layouts& layouts, const ControlFlow& flow,
           Prelude& prelude, SourceWriter& out)
      : function_(function),
        gang_(gang),
        layouts_(layouts),
        flow_(flow),
        prelude_(prelude),
        out_(out),
        entries_(function.value_count()) {}

  /// The declarations of the members of the gang's frame, `f`, which holds all that must survive a suspension.
  std::string frame;

  std::string variable(const std::string& type, bool is_in_frame, const std::string& initial = {}) {
    std::string name = out_.fresh_name();
    if (is_in_frame) {
      append(frame, {"  ", type, " ", name, ";\n"});
      name.insert(0, "f.");
      if (!initial.empty()) out_.statement({name, " = ", initial, ";"});
    } else {
      out_.statement({type, " ", name, initial.empty() ? "" : text({"; ", name, " = ", initial}), ";"});
    }
    return name;
  }
  /// A variable that does not survive a suspension.
  std::string temporary(const std::string& type, const std::string& initial = {}) {
    return variable(type, false, initial);
  }

  /// The number of expressions that hold a value, and the type of each.
  u32 count(ir::Value value) const {
    return function_.type(value).width * (is_in_vectors(layouts_[value]) ? gang_.vectors() : 1);
  }
  std::string type_name(ir::Value value) const {
    const Layout layout = layouts_[value];
    return layout == Layout::bitmask ? "u32" : cpu::type_name(function_.type(value).scalar, is_in_vectors(layout));
  }

  /// New variables with the type and layout of `value`.
  Exprs variables_like(ir::Value value, bool is_in_frame, const Exprs& initial) {
    Exprs names;
    for (u32 k = 0; k < count(value); ++k)
      names.push_back(variable(type_name(value), is_in_frame, initial.empty() ? "" : initial[k]));
    return names;
  }

  /// Gives `value` variables of its own.
  void define(ir::Value value, const Exprs& initial = {}) {
    alias(value, variables_like(value, flow_.is_in_frame(value), initial));
  }
  /// Maps `value` to expressions that stay valid for as long as it is live.
  void alias(ir::Value value, Exprs exprs) { entries_[value.id].exprs = std::move(exprs); }
  /// Maps `value` to temporaries, or to copies of them if it is live across a suspension.
  void alias_temporaries(ir::Value value, const Exprs& exprs) {
    flow_.is_in_frame(value) ? define(value, exprs) : alias(value, exprs);
  }

  /// Defines a varying value from a zeroed array of its vectors, which `fill` writes code to fill.
  void define_through_array(ir::Value value, FunctionRef<void(const std::string&)> fill) {
    define(value);
    const std::string array = out_.fresh_name("a");
    out_.statement({"{ ", type_name(value), " ", array, "[", count(value), "] = {};"});
    fill(array);
    for (u32 k = 0; k < count(value); ++k) out_.statement({get(value)[k], " = ", array, "[", k, "];"});
    out_.statement({"}"});
  }

  /// The value in its own layout.
  const Exprs& get(ir::Value value) {
    Exprs& exprs = entries_[value.id].exprs;
    if (exprs.empty()) {
      const ir::Type type = function_.type(value);
      exprs = Exprs(type.width, literal(type.scalar, function_.constant_bits(value)));
    }
    return exprs;
  }

  /// The value in the `wanted` layout. A conversion to vectors is reused until the end of the basic block.
  Exprs get(ir::Value value, Layout wanted) {
    const Layout layout = layouts_[value];
    if (layout == wanted) return get(value);
    if (wanted == Layout::scalar) return {get(value, Layout::soa)[0] + "[0]"};
    if (wanted == Layout::bitmask)
      return {layout == Layout::scalar ? broadcast_bit(get(value)[0]) : to_bitmask(get(value))};
    Entry& entry = entries_[value.id];
    if (entry.converted_in != block_ || entry.converted_to != wanted) {
      entry.converted = layout == Layout::scalar    ? broadcast(value, wanted)
                        : layout == Layout::bitmask ? from_bitmask(get(value)[0], 1, wanted)
                                                    : transpose(value, wanted);
      entry.converted_in = block_;
      entry.converted_to = wanted;
    }
    return entry.converted;
  }

  /// The first unit's value.
  std::string scalar(ir::Value value) { return get(value, Layout::scalar)[0]; }
  std::string bitmask(ir::Value value) { return get(value, Layout::bitmask)[0]; }

  /// One component of unit `u`, for a loop over the units. It may declare an array, so the caller opens a scope first.
  std::string of_unit(ir::Value value, const std::string& component = "0") {
    const ir::Type type = function_.type(value);
    const Layout layout = layouts_[value];
    const Exprs& exprs = get(value);
    if (layout == Layout::bitmask) return text({"bool(", exprs[0], " >> u & 1)"});
    if (layout == Layout::scalar && type.width == 1) {
      const auto stride = static_cast<u64>(gang_.uniformity().stride(value));
      return stride == 0 ? exprs[0] : text({name_of(type.scalar), "(", exprs[0], " + u * ", stride, "ull)"});
    }
    const std::string array = declare_array(type_name(value), exprs);
    if (layout == Layout::scalar) return text({array, "[", component, "]"});
    return text({name_of(type.scalar), "(", element(array, value, component), ")"});
  }

  /// The lvalue of one component of unit `u` in an array of the value's vectors.
  std::string element(const std::string& array, ir::Value value, const std::string& component) const {
    const ir::Type type = function_.type(value);
    const bool is_aos = layouts_[value] == Layout::aos;
    return text({"((", type.scalar == Scalar::boolean ? "i32" : name_of(type.scalar), "*)", array, ")[u * ",
                 is_aos ? type.width : 1, " + (", component, ") * ", is_aos ? 1 : gang_.units, "]"});
  }

  std::string declare_array(const std::string& type, const Exprs& elements) {
    std::string array = out_.fresh_name("a");
    out_.statement({type, " ", array, "[", elements.size(), "] = {", comma_list(elements), "};"});
    return array;
  }

  /// The bitmask of all units if a scalar condition holds, and else of none.
  std::string broadcast_bit(const std::string& condition) const {
    return text({"(", condition, " ? ", gang_.full_mask(), " : 0u)"});
  }

  /// The bitmask of a bool that is held in vectors.
  std::string to_bitmask(const Exprs& vectors) {
    std::string mask;
    for (u32 k = 0; k < gang_.vectors(); ++k)
      append(mask, {k == 0 ? "(" : " | ", prelude_.movemask(), "(", vectors[k], ") << ", k * gang_.lanes});
    return mask + ")";
  }

  /// Expands a bitmask to vectors of bools whose lanes match those of a value with `width` components.
  Exprs from_bitmask(const std::string& mask, u32 width, Layout layout) {
    Exprs vectors;
    for (u32 k = 0; k < width * gang_.vectors(); ++k) {
      if (layout == Layout::soa && k >= gang_.vectors()) {
        vectors.push_back(vectors[k - gang_.vectors()]);
        continue;
      }
      const std::string bits = comma_list(gang_.lanes, [&](u32 lane) {
        const u32 unit = (k * gang_.lanes + lane) / (layout == Layout::aos ? width : 1);
        return text({u32{1} << unit, "u"});
      });
      vectors.push_back(temporary("i32v", text({"(SPLAT(u32v, ", mask, ") & u32v{", bits, "}) != 0"})));
    }
    return vectors;
  }

  /// A vector whose lane `i` is lane `source(i)` of `a` and `b` concatenated.
  std::string shuffle(Scalar type, const std::string& a, const std::string& b, FunctionRef<u32(u32)> source) {
    return temporary(vector_type(type),
                     text({"__builtin_shufflevector(", a, ", ", b, ", ", comma_list(gang_.lanes, source), ")"}));
  }

  /// Forgets all conversions, since control may reach a new basic block without having run them.
  void begin_block() { block_ = ++blocks_; }
  /// The conversions that `write` makes end with the C++ scope that it is in.
  void in_scope(FunctionRef<void()> write) {
    const u32 outer = block_;
    begin_block();
    write();
    block_ = outer;
  }
  u32 block() const { return block_; }

 private:
  struct Entry {
    Exprs exprs, converted;
    Layout converted_to = Layout::scalar;
    u32 converted_in = 0;  // a basic block
  };

  /// Converts from the scalar layout to vectors, adding each unit's multiple of the stride.
  Exprs broadcast(ir::Value value, Layout layout) {
    const ir::Type type = function_.type(value);
    const std::string vector = vector_type(type.scalar);
    const Exprs& components = get(value);
    const auto stride = static_cast<u64>(gang_.uniformity().stride(value));
    const bool is_aos = layout == Layout::aos;
    const bool mixes_components = is_aos && components != Exprs(type.width, components[0]);
    Exprs vectors;
    for (u32 k = 0; k < type.width * gang_.vectors(); ++k) {
      const auto component = [&](u32 lane) {
        const std::string& scalar = components[(k * gang_.lanes + lane) % type.width];
        return type.scalar == Scalar::boolean ? text({"-i32(", scalar, ")"}) : scalar;
      };
      const auto offset = [&](u32 lane) {
        return literal(type.scalar, canonical(type.scalar, (k * gang_.lanes + lane) * stride));
      };
      const std::string copies = splat(type.scalar, components[is_aos ? 0 : k / gang_.vectors()]);
      if (mixes_components) {
        vectors.push_back(temporary(vector, text({vector, "{", comma_list(gang_.lanes, component), "}"})));
      } else if (stride != 0) {
        vectors.push_back(temporary(vector, text({copies, " + ", vector, "{", comma_list(gang_.lanes, offset), "}"})));
      } else {
        const bool repeats_previous = (is_aos ? k : k % gang_.vectors()) != 0;
        vectors.push_back(repeats_previous ? vectors.back() : temporary(vector, copies));
      }
    }
    return vectors;
  }

  /// The even or the odd lanes of `a` and then of `b`. AVX2 picks from two registers only within their 128-bit halves.
  /// Given a single shuffle, g++ would cross the halves once for each register; two shuffles cross them once in all.
  std::string deinterleave(Scalar type, const std::string& a, const std::string& b, u32 odd) {
    const auto source = [&](u32 i) { return 2 * i + odd; };
    if (gang_.lanes != 8 || bytes_of(type) != 4) return shuffle(type, a, b, source);
    const auto swap_middle = [](u32 i) { return (i & 1) | (i >> 1 & 2) | (i << 1 & 4); };
    const std::string picked = shuffle(type, a, b, [&](u32 i) { return source(swap_middle(i)); });
    return shuffle(type, picked, picked, swap_middle);
  }

  /// Converts between `soa` and `aos` in log2(width) rounds, each of which rotates the bits of an element's position by
  /// one. All components of a `splat` are equal, so it needs only one round.
  Exprs transpose(ir::Value value, Layout wanted) {
    const Scalar type = function_.type(value).scalar;
    const u32 width = function_.type(value).width, lanes = gang_.lanes;
    const bool is_splat = function_.definition(value).op == Op::splat;
    Exprs from = get(value);
    const auto half = static_cast<u32>(from.size() / 2);
    for (u32 done = 1; done < width; done *= 2) {
      Exprs to;
      for (u32 k = 0; k < 2 * half; ++k) {
        if (is_splat) {
          const auto repeat = [&](u32 i) { return (k * lanes + i) / width % lanes; };
          to.push_back(shuffle(type, from[k / width], from[k / width], repeat));
        } else if (wanted == Layout::soa) {
          to.push_back(deinterleave(type, from[k % half * 2], from[k % half * 2 + 1], k / half));
        } else {
          const auto interleave = [&](u32 i) { return i % 2 * lanes + k % 2 * lanes / 2 + i / 2; };
          to.push_back(shuffle(type, from[k / 2], from[k / 2 + half], interleave));
        }
      }
      if (is_splat) return to;
      from = std::move(to);
    }
    return from;
  }

  const ir::Function& function_;
  const Gang& gang_;
  const Layouts& layouts_;
  const ControlFlow& flow_;
  Prelude& prelude_;
  SourceWriter& out_;
  std::vector<Entry> entries_;
  u32 block_ = 1, blocks_ = 1;
};

}  // namespace cube::codegen::cpu
