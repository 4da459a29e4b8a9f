// What stands for each value in the text for a processor, and the ways from one form of it to another.
#pragma once

#include <cube/codegen/cpu/gang.hpp>
#include <cube/codegen/cpu/spelling.hpp>
#include <cube/support/function_ref.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

using Names = std::vector<std::string>;

/// The text is flat, with labels, and declares variables without initializers: a gang that resumes jumps past them.
/// `m` has a bit for each unit that is here, and is never zero.
class ValueWriter {
 public:
  ValueWriter(const ir::Function& function, const Processor& processor)
      : function(function),
        gang(function),
        prelude(processor, function.signature.target.simd_bytes(), gang.lanes),
        entries_(function.value_count()) {}

 protected:
  std::string fresh(const char* prefix) { return text({prefix, next_++}); }

  /// A variable, which is in the gang's frame if it `is_kept`.
  std::string variable(const std::string& type, bool is_kept, const std::string& initial = {}) {
    std::string name = fresh("v");
    if (is_kept) {
      detail::append(frame, {"  ", type, " ", name, ";\n"});
      name.insert(0, "f.");
      if (!initial.empty()) out.statement({name, " = ", initial, ";"});
    } else {
      out.statement({type, " ", name, initial.empty() ? "" : text({"; ", name, " = ", initial}), ";"});
    }
    return name;
  }

  u32 name_count(ir::Value value) const {
    return function.type(value).width * (gang.form(value) >= Form::split ? gang.parts() : 1);
  }
  std::string type_of(ir::Value value) const {
    const Form form = gang.form(value);
    return form == Form::bits ? "u32" : Prelude::type_name(function.type(value).scalar, form != Form::scalar);
  }

  /// New variables for a value of this one's type and form.
  Names variables_like(ir::Value value, bool is_kept, const Names& initial) {
    Names names;
    for (u32 k = 0; k < name_count(value); ++k)
      names.push_back(variable(type_of(value), is_kept, initial.empty() ? "" : initial[k]));
    return names;
  }
  void define(ir::Value value, const Names& initial = {}) {
    entries_[value.id].names = variables_like(value, gang.is_kept(value), initial);
  }
  /// `value` is these names, which hold as long as it is needed.
  void alias(ir::Value value, Names names) { entries_[value.id].names = std::move(names); }
  /// The same for names that only hold until the gang is suspended.
  void borrow(ir::Value value, const Names& names) { gang.is_kept(value) ? define(value, names) : alias(value, names); }

  const Names& names_of(ir::Value value) {
    Names& names = entries_[value.id].names;
    if (names.empty()) {
      const ir::Type type = function.type(value);
      names = Names(type.width, literal(type.scalar, function.constant_bits(value)));
    }
    return names;
  }

  /// The first unit's.
  std::string scalar(ir::Value value) { return in_form(value, Form::scalar)[0]; }

  Names in_form(ir::Value value, Form wanted) {
    const Form form = gang.form(value);
    if (form == wanted) return names_of(value);
    if (wanted == Form::bits) return {packed(value)};
    if (wanted == Form::scalar) return {in_form(value, Form::split)[0] + "[0]"};
    Entry& entry = entries_[value.id];
    if (entry.block != block_ || entry.other_form != wanted) {
      entry.other = form == Form::scalar ? spread(value, wanted)
                    : form == Form::bits ? lanes_of(names_of(value)[0], 1, wanted)
                                         : transpose(value, wanted);
      entry.block = block_, entry.other_form = wanted;
    }
    return entry.other;
  }

  /// The vectors of bools that have these bits for the units of a value of `width` components.
  Names lanes_of(const std::string& bits, u32 width, Form form) {
    Names names;
    for (u32 k = 0; k < width * gang.parts(); ++k) {
      if (form == Form::split && k >= gang.parts()) {
        names.push_back(names[k - gang.parts()]);
        continue;
      }
      std::string own;
      for (u32 i = k * gang.lanes; i < (k + 1) * gang.lanes; ++i)
        detail::append_item(own, {u32{1} << (form == Form::flat ? i / width : i), "u"});
      names.push_back(variable("i32v", false, text({"(ALL(u32v, ", bits, ") & u32v{", own, "}) != 0"})));
    }
    return names;
  }

  /// `source(i)` numbers the lanes of `a` and then those of `b`.
  template <class Source>
  std::string shuffled(ir::Value like, const std::string& a, const std::string& b, const Source& source) {
    std::string list;
    for (u32 i = 0; i < gang.lanes; ++i) detail::append(list, {", ", source(i)});
    return variable(Prelude::type_name(function.type(like).scalar, true), false,
                    text({"__builtin_shufflevector(", a, ", ", b, list, ")"}));
  }

  /// Where the code that goes through the units one by one finds a component of unit `u`. It stands inside braces.
  std::string of_unit(ir::Value value, const std::string& component = "0") {
    const ir::Type type = function.type(value);
    const Form form = gang.form(value);
    const Names& names = names_of(value);
    if (form == Form::bits) return text({"bool(", names[0], " >> u & 1)"});
    if (form == Form::scalar && type.width == 1) {
      const i64 stride = gang.uniformity().stride(value);
      return stride == 0 ? names[0]
                         : text({name_of(type.scalar), "(", names[0], " + u * ", static_cast<u64>(stride), "ull)"});
    }
    const std::string array = array_of(type_of(value), names);
    if (form == Form::scalar) return text({array, "[", component, "]"});
    return text({name_of(type.scalar), "(", element(array, value, component), ")"});
  }

  /// The place of that in an array of the value's vectors.
  std::string element(const std::string& array, ir::Value value, const std::string& component) const {
    const ir::Type type = function.type(value);
    const bool is_flat = gang.form(value) == Form::flat;
    return text({"((", type.scalar == Scalar::boolean ? "i32" : name_of(type.scalar), "*)", array, ")[u * ",
                 is_flat ? type.width : 1, " + (", component, ") * ", is_flat ? 1 : gang.units, "]"});
  }

  std::string array_of(const std::string& type, const Names& names) {
    std::string list, array = fresh("a");
    for (const std::string& name : names) detail::append_item(list, {name});
    out.statement({type, " ", array, "[", names.size(), "] = {", list, "};"});
    return array;
  }

  /// Gives `write` an array of zeros to put the varying `value` into, inside braces.
  void define_through_array(ir::Value value, detail::FunctionRef<void(const std::string&)> write) {
    define(value);
    const std::string array = fresh("a");
    out.statement({"{ ", type_of(value), " ", array, "[", name_count(value), "] = {};"});
    write(array);
    for (u32 k = 0; k < name_count(value); ++k) out.statement({names_of(value)[k], " = ", array, "[", k, "];"});
    out.statement({"}"});
  }

  /// Control may arrive here from elsewhere, where other forms of values have not been made.
  void label(const std::string& name) {
    out.line({name, ":;"});
    ++block_;
  }

  /// The number of the straight run of code that is being written.
  u32 block() const { return block_; }

  std::string full_mask() const { return text({"0x", detail::hex_text(gang.full_mask(), gang.units / 4), "u"}); }
  std::string mask() const { return is_full ? full_mask() : "m"; }

  const ir::Function& function;
  const Gang gang;
  Prelude prelude;
  SourceWriter out;
  std::string frame;     ///< the members of a gang's frame
  bool is_full = false;  ///< whether all the gang's units are known to be here

 private:
  struct Entry {
    Names names, other;
    Form other_form = Form::scalar;
    u32 block = 0;  // in which `other` was made
  };

  std::string packed(ir::Value value) {
    const Names& names = names_of(value);
    if (gang.form(value) == Form::scalar) return text({"(", names[0], " ? ", full_mask(), " : 0u)"});
    std::string joined;
    for (u32 part = 0; part < gang.parts(); ++part)
      detail::append(joined, {part == 0 ? "(" : " | ", prelude.bits(), "(", names[part], ") << ", part * gang.lanes});
    return joined + ")";
  }

  Names spread(ir::Value value, Form form) {
    const ir::Type type = function.type(value);
    const std::string vector = Prelude::type_name(type.scalar, true);
    const Names& own = names_of(value);
    const auto stride = static_cast<u64>(gang.uniformity().stride(value));
    const bool is_mixed = form == Form::flat && own != Names(type.width, own[0]);
    Names names;
    for (u32 k = 0; k < type.width * gang.parts(); ++k) {
      std::string made = Speller::splat(type.scalar, own[form == Form::flat ? 0 : k / gang.parts()]), list;
      for (u32 i = k * gang.lanes; (is_mixed || stride != 0) && i < (k + 1) * gang.lanes; ++i) {
        detail::append_item(list, {!is_mixed ? literal(type.scalar, canonical(type.scalar, i * stride))
                                   : type.scalar == Scalar::boolean ? text({"-i32(", own[i % type.width], ")"})
                                                                    : own[i % type.width]});
      }
      if (!list.empty()) made = text({is_mixed ? "" : text({made, " + "}), vector, "{", list, "}"});
      const bool is_repeated = list.empty() && (form == Form::flat ? k : k % gang.parts()) != 0;
      names.push_back(is_repeated ? names.back() : variable(vector, false, made));
    }
    return names;
  }

  /// The even or odd lanes of `a` and then of `b`. AVX2 picks from two registers only within their halves, and left to
  /// itself g++ crosses the halves once for each register.
  std::string every_other(ir::Value like, const std::string& a, const std::string& b, u32 odd) {
    const auto source = [&](u32 i) { return 2 * i + odd; };
    if (gang.lanes != 8 || bytes_of(function.type(like).scalar) != 4) return shuffled(like, a, b, source);
    const auto swap_middle = [](u32 i) { return (i & 1) | (i >> 1 & 2) | (i << 1 & 4); };
    const std::string picked = shuffled(like, a, b, [&](u32 i) { return source(swap_middle(i)); });
    return shuffled(like, picked, picked, swap_middle);
  }

  /// Each round moves one bit of the component's number between the two ends of an element's number.
  Names transpose(ir::Value value, Form wanted) {
    const u32 width = function.type(value).width, lanes = gang.lanes;
    Names names = names_of(value);
    const auto half = static_cast<u32>(names.size() / 2);
    for (u32 done = 1; done < width; done *= 2) {
      Names next;
      for (u32 k = 0; k < 2 * half; ++k) {
        if (function.definition(value).op == Op::splat) {
          next.push_back(shuffled(value, names[k / width], names[k / width],
                                  [&](u32 i) { return (k * lanes + i) / width % lanes; }));
        } else if (wanted == Form::split) {
          next.push_back(every_other(value, names[k % half * 2], names[k % half * 2 + 1], k / half));
        } else {
          next.push_back(shuffled(value, names[k / 2], names[k / 2 + half],
                                  [&](u32 i) { return i % 2 * lanes + k % 2 * lanes / 2 + i / 2; }));
        }
      }
      names = std::move(next);
      if (function.definition(value).op == Op::splat) break;
    }
    return names;
  }

  std::vector<Entry> entries_;
  u32 next_ = 0, block_ = 1;
};

}  // namespace cube::codegen::cpu
