// Lowers `sync_cube_any`, which Vulkan lacks, to one barrier and two words of shared memory.
#pragma once

#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <cube/ir/analysis/array_sizes.hpp>

namespace cube::codegen::spirv {

/// A unit says yes by storing the number of the vote, so no word ever has to be cleared again. Votes use the words in
/// turn, since a unit may be at the next vote while another still reads this one's. All units must come to every vote.
class VoteLowering final : public Legalizer {
 public:
  explicit VoteLowering(const ir::Function& function) : Legalizer(function) {
    if (const u64 bytes = shared_bytes(function); bytes >= function.capabilities().max_shared_bytes) {
      detail::fail<LaunchError>(
          {detail::message_prefix(function.signature.name, function.signature.location), "its SharedMemory takes all ",
           bytes, " bytes of a cube, and on a Vulkan device its barriers need ", detail::max_access_bytes,
           " more, because some units may not reach them. Use a little less"});
    }
    for (u32 k = 0; k < 2; ++k) atomic_store(element(words_, k), constant(Scalar::u32, 0), Scope::cube);
    builder.add(Op::sync_cube, {});
  }

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op != Op::sync_cube_any) return keep(node);
    const Term number = read(count_) + 1;
    store(count_, number.value());
    const ir::Value word = element(words_, number & 1);
    add_if(mapped(node.operands[0]), [&] { atomic_store(word, number, Scope::cube); });
    builder.add(Op::sync_cube, {});
    map(node.result(), (atomic_load(word, Scope::cube) == number).value());
  }

  const ir::Value count_ = make_slot(ir::Type::of(Scalar::u32));
  const ir::Value words_ =
      builder.value(Op::shared_array, ir::Type::of(Scalar::u32).pointer_in(ir::Space::shared), {},
                    ir::ArrayAttributes{.length = 2, .offset = static_cast<u32>(shared_bytes(source))});
};

}  // namespace cube::codegen::spirv
