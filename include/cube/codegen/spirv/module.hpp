// Assembles the words of a SPIR-V module: its ids, its sections, and the types and constants that it declares once
// each.
#pragma once

#include <spirv/unified1/GLSL.std.450.h>

#include <cstring>
#include <cube/ir/type.hpp>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::codegen::spirv {

using detail::Span;
using ir::Scalar;

using Id = u32;
using Words = std::vector<u32>;

/// A literal string after other operands. One too long for an instruction is cut, since it is only debug information.
inline Words with_string(Words operands, std::string_view string) {
  string = string.substr(0, std::min<std::size_t>(string.find('\0'), 60'000));
  const std::size_t first = operands.size();
  operands.resize(first + string.size() / sizeof(u32) + 1);
  string.copy(reinterpret_cast<char*>(&operands[first]), string.size());
  return operands;
}

struct Section {
  void add(spv::Op op, Span<u32> operands, Span<u32> more = {}) {
    words.push_back(static_cast<u32>(1 + operands.size() + more.size()) << spv::WordCountShift | op);
    detail::append_range(words, operands);
    detail::append_range(words, more);
  }

  Words words;
};

/// It has one function, the kernel.
class Module {
 public:
  Id new_id() { return next_id_++; }

  void require(spv::Capability capability, const char* extension = nullptr) {
    capabilities_.insert(capability);
    if (extension != nullptr) require(extension);
  }
  void require(const char* extension) { extensions_.insert(extension); }
  void add_mode(spv::ExecutionMode mode, Span<u32> operands = {}) {
    modes_.add(spv::OpExecutionMode, {kernel_, mode}, operands);
  }

  /// Otherwise a driver may treat floats as real numbers, and so drop a NaN, or the steps of a compensated sum. Call it
  /// when all types have been declared.
  void forbid_fast_math() {
    for (const u32 bits : {16, 32, 64}) {
      const Id type = declared(spv::OpTypeFloat, {bits});
      if (type == 0) continue;
      require(spv::CapabilityFloatControls2, "SPV_KHR_float_controls2");
      const Id no_liberties = word(spv::FPFastMathModeMaskNone);
      modes_.add(spv::OpExecutionModeId, {kernel_, spv::ExecutionModeFPFastMathDefault, type, no_liberties});
    }
  }

  void decorate(Id target, spv::Decoration decoration, Span<u32> operands = {}) {
    decorations_.add(spv::OpDecorate, {target, decoration}, operands);
  }
  void decorate_member(Id type, u32 member, spv::Decoration decoration, Span<u32> operands = {}) {
    decorations_.add(spv::OpMemberDecorate, {type, member, decoration}, operands);
  }

  Id file_name(const std::string& path) {
    Id& id = files_[path];
    if (id == 0) strings_.add(spv::OpString, with_string({id = new_id()}, path));
    return id;
  }

  // Types.

  /// A type of its own, which may be decorated.
  Id new_type(spv::Op op, Span<u32> operands) {
    const Id id = new_id();
    globals_.add(op, {id}, operands);
    return id;
  }
  Id type(spv::Op op, Span<u32> operands = {}) {
    Id& id = declared(op, operands);
    return id != 0 ? id : id = new_type(op, operands);
  }

  /// Every integer is unsigned, since the instructions carry the sign. A small float is an integer too.
  Id type(Scalar scalar) {
    Id& id = scalar_types_[static_cast<int>(scalar)];
    if (id != 0) return id;
    if (scalar == Scalar::boolean) return id = type(spv::OpTypeBool);
    if (is_float(scalar) && !is_small_float(scalar)) return id = float_type(bits_of(scalar));
    if (bytes_of(scalar) < 4) require(bytes_of(scalar) == 1 ? spv::CapabilityInt8 : spv::CapabilityInt16);
    return id = type(spv::OpTypeInt, {bits_of(scalar), 0});
  }
  Id type(ir::Type value) {
    return value.width == 1 ? type(value.scalar) : type(spv::OpTypeVector, {type(value.scalar), value.width});
  }
  Id float_type(u32 bits) {
    if (bits != 32) require(bits == 16 ? spv::CapabilityFloat16 : spv::CapabilityFloat64);
    return type(spv::OpTypeFloat, {bits});
  }
  Id pointer_type(spv::StorageClass storage, Id to) { return type(spv::OpTypePointer, {storage, to}); }

  /// A struct that the host or another type shares the layout of.
  Id block_type(Span<Id> members, Span<u32> offsets) {
    const Id id = new_type(spv::OpTypeStruct, members);
    decorate(id, spv::DecorationBlock);
    for (u32 k = 0; k < members.size(); ++k) decorate_member(id, k, spv::DecorationOffset, {offsets[k]});
    return id;
  }

  // Constants and variables.

  Id constant(Scalar scalar, u64 bits) {
    bits = canonical(unsigned_type(scalar), bits);
    const bool is_bool = scalar == Scalar::boolean;
    const spv::Op op = !is_bool ? spv::OpConstant : bits != 0 ? spv::OpConstantTrue : spv::OpConstantFalse;
    const u32 key[] = {type(scalar), static_cast<u32>(bits), static_cast<u32>(bits >> 32)};
    Id& id = declared(op, key);
    if (id == 0) globals_.add(op, {key[0], id = new_id()}, {&key[1], is_bool ? 0 : bytes_of(scalar) == 8 ? 2U : 1U});
    return id;
  }
  Id word(u64 number) { return constant(Scalar::u32, number); }

  Id variable(spv::StorageClass storage, Id of) {
    const Id id = new_id();
    const bool is_local = storage == spv::StorageClassFunction;
    (is_local ? locals_ : globals_).add(spv::OpVariable, {pointer_type(storage, of), id, storage});
    if (!is_local) interface_.push_back(id);
    return id;
  }

  // The kernel's code.

  void statement(spv::Op op, Span<u32> operands = {}, Span<u32> more = {}) { code_.add(op, operands, more); }
  Id value(spv::Op op, Id result_type, Span<u32> operands) {
    const Id id = new_id();
    code_.add(op, {result_type, id}, operands);
    return id;
  }
  Id call(GLSLstd450 function, Id result_type, Span<Id> operands) {
    const Id id = new_id();
    code_.add(spv::OpExtInst, {result_type, id, library_, function}, operands);
    return id;
  }

  /// The entry point is called `main`, and `name` is for debuggers.
  Words finish(std::string_view name) {
    constexpr u32 version_1_6 = 0x10600, unregistered_generator = 0;
    const Id nothing = type(spv::OpTypeVoid), signature = type(spv::OpTypeFunction, {nothing}), first_block = new_id();
    Section all{{spv::MagicNumber, version_1_6, unregistered_generator, next_id_, 0}};
    const auto append = [&](const Section& section) { detail::append_range(all.words, section.words); };
    for (const spv::Capability capability : capabilities_) all.add(spv::OpCapability, {capability});
    for (const std::string& extension : extensions_) all.add(spv::OpExtension, with_string({}, extension));
    all.add(spv::OpExtInstImport, with_string({library_}, "GLSL.std.450"));
    all.add(spv::OpMemoryModel, {spv::AddressingModelPhysicalStorageBuffer64, spv::MemoryModelVulkan});
    all.add(spv::OpEntryPoint, with_string({spv::ExecutionModelGLCompute, kernel_}, "main"), interface_);
    append(modes_);
    append(strings_);
    all.add(spv::OpName, with_string({kernel_}, name));
    append(decorations_);
    append(globals_);
    all.add(spv::OpFunction, {nothing, kernel_, spv::FunctionControlMaskNone, signature});
    all.add(spv::OpLabel, {first_block});
    append(locals_);
    append(code_);
    all.add(spv::OpFunctionEnd, {});
    return std::move(all.words);
  }

 private:
  Id& declared(spv::Op op, Span<u32> operands) {
    Words key{op};
    detail::append_range(key, operands);
    return declared_[key];
  }

  Id next_id_ = 1;
  const Id kernel_ = new_id(), library_ = new_id();
  std::set<spv::Capability> capabilities_{
      spv::CapabilityShader, spv::CapabilityInt64, spv::CapabilityPhysicalStorageBufferAddresses,
      spv::CapabilityVulkanMemoryModel, spv::CapabilityVulkanMemoryModelDeviceScope};
  std::set<std::string> extensions_;
  Section modes_, strings_, decorations_, globals_, locals_, code_;
  Words interface_;
  std::map<Words, Id> declared_;
  std::map<std::string, Id> files_;
  Id scalar_types_[std::size(detail::scalar_facts)] = {};
};

}  // namespace cube::codegen::spirv
