// Lowers `Order::seq_cst`, which Vulkan's memory model lacks.
#pragma once

#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>

namespace cube::codegen::spirv {

inline bool is_seq_cst(const ir::Node& node) {
  return info(node.op).family == ir::Family::atomic && node.get<ir::AtomicAttributes>().order == Order::seq_cst;
}

/// Each such op follows an update of one word that acquires and releases. Those updates have a total order, and each
/// happens before the next.
class TotalOrderLowering final : public Legalizer {
 public:
  using Legalizer::Legalizer;

 private:
  void rewrite(const ir::Node& node) override {
    if (!is_seq_cst(node)) return keep(node);
    atomic_update(ir::Update::add, element(hidden(Hidden::order_word), 0), constant(Scalar::u64, 1), Order::acq_rel);
    const Order order = node.op == Op::atomic_load    ? Order::acquire
                        : node.op == Op::atomic_store ? Order::release
                                                      : Order::acq_rel;
    copy(node).attributes.set(&ir::AtomicAttributes::order, order);
  }
};

}  // namespace cube::codegen::spirv
