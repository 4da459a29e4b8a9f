// Lowers checks to plain code that writes the report log, by the same protocol as on the `cuda` device.
#pragma once

#include <cstddef>
#include <cube/codegen/report_log.hpp>
#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <vector>

namespace cube::codegen::spirv {

/// A check has no branch. A unit holds its first failure in variables, and publishes it when it exits.
class ReportLowering final : public Legalizer {
 public:
  ReportLowering(const ir::Function& function, std::vector<ir::FaultSite>& sites)
      : Legalizer(function), sites_(sites) {}

 private:
  static constexpr u32 polling_period = 1024;

  void rewrite(const ir::Node& node) override {
    if (node.op == Op::report) return check(node);
    if (node.op == Op::exit_if_failed) return poll();
    if (node.op == Op::block_dot && polls_) exit_unless_plane_is_whole();
    if (node.op == Op::exit || must_publish_before(node)) publish();
    keep(node);
  }

  /// At a convergent op, this unit may pass the zero of a failed read to another, which then loops forever. That loop
  /// ends only if the failure has been published. Once in a region is enough, unless a check lies between.
  bool must_publish_before(const ir::Node& node) {
    const std::pair here(node.parent, sites_.size());
    return polls_ && info(node.op).has(ir::trait::convergent) && std::exchange(last_published_, here) != here;
  }

  void check(const ir::Node& node) {
    const Term is_first = !read(has_failed_);
    const auto note = [&](ir::Value slot, Term x) {
      store(slot, select(is_first, x.to(result.type(slot).scalar), read(slot)).value());
    };
    note(site_, constant(Scalar::u32, sites_.size()));
    note(index_, term(mapped(node.operands[1])));
    note(size_, term(mapped(node.operands[2])));
    store(has_failed_, (!(is_first & term(mapped(node.operands[0])))).value());
    sites_.push_back(ir::FaultSite::of(source, node));
  }

  void poll() {
    store(rounds_, (read(rounds_) + 1).value());
    add_if((read(rounds_) % polling_period == 0).value(), [&] {
      publish();
      const Term has_any_failed = atomic_load(log_word(offsetof(ReportLog, latest))) >= launch();
      add_if((read(has_failed_) | has_any_failed).value(), [&] { builder.add(Op::exit, {}); });
    });
  }

  /// Polling ends single units, and matrix hardware needs all of a plane.
  void exit_unless_plane_is_whole() {
    const Term present = term(builder.value(Op::ballot, {builder.zero(source.mask_type()), bool_constant(true)}));
    add_if((present != ir::first_units(source.plane_dim())).value(), [&] {
      publish();
      builder.add(Op::exit, {});
    });
  }

  /// The first unit to raise `latest` writes its launch's entry.
  void publish() {
    add_if(load(has_failed_), [&] {
      const Term own = launch();
      add_if((atomic_update(ir::Update::max, log_word(offsetof(ReportLog, latest)), own) < own).value(), [&] {
        atomic_store(element(hidden(Hidden::failure_flag), 0), own.like(1));
        const Term k = atomic_update(ir::Update::add, log_word(offsetof(ReportLog, count)), own.like(1));
        add_if((k < ReportLog::capacity).value(), [&] { write_entry(k, own); });
      });
    });
  }

  void write_entry(Term k, Term own) {
    const Term program_and_site = term(hidden(Hidden::program)).to(Scalar::u64) | read(site_).to(Scalar::u64) << 32;
    const Term words[] = {own, read(index_).to(Scalar::u64), read(size_).to(Scalar::u64), program_and_site};
    static_assert(sizeof(ReportLog::Entry) == 4 * sizeof(u64));
    for (u32 i = 0; i < std::size(words); ++i)
      store(element(log_word(offsetof(ReportLog, entries)), k * std::size(words) + i), words[i].value());
  }

  ir::Value log_word(std::size_t offset) { return element(hidden(Hidden::report_log), offset / sizeof(u64)); }
  Term launch() { return term(hidden(Hidden::launch)) + atomic_load(log_word(offsetof(ReportLog, base))); }

  Scalar widest_index() const {
    const auto has_wide_index = [&](const ir::Node& node) {
      return node.op == Op::report && source.type(node.operands[1]).bytes() == 8;
    };
    return std::ranges::any_of(source.nodes(), has_wide_index) ? Scalar::u64 : Scalar::u32;
  }

  std::vector<ir::FaultSite>& sites_;
  const bool polls_ = contains(source, Op::exit_if_failed);
  std::pair<ir::RegionId, std::size_t> last_published_ = {ir::no_id, 0};
  const ir::Value has_failed_ = make_slot(ir::boolean), site_ = make_slot(ir::Type::of(Scalar::u32));
  const ir::Value index_ = make_slot(ir::Type::of(widest_index())), size_ = make_slot(builder.index_type());
  const ir::Value rounds_ = make_slot(ir::Type::of(Scalar::u32));
};

}  // namespace cube::codegen::spirv
