// Asynchronous copies. They are as late as PTX allows, so that a missing wait shows: a copy into shared memory poisons
// its destination when issued and lands only when waited for, and a copy out of it reads only when waited for.
#include <cstring>

#include "../memory/bulk.hpp"
#include "../memory/mbarrier.hpp"

namespace simgpu::ptx {
namespace {

template <class F>
Op per_thread(F f) {
  return [f](Warp& w, Mask lanes) { for_lanes(lanes, [&](int lane) { f(w, lane, w.threads[lane]); }); };
}

void poison(Block& block, u32 address, u32 size) { std::memset(&block.shared[address], int(poison_byte), size); }

Op small_copy(Decoder& d) {
  const bool global_level = d.must_choose({"ca", "cg"});
  d.ignore({"L2::64B", "L2::128B", "L2::256B"});
  const Address to = d.address(d.space()), from = d.address(d.space());
  const u32 size = u32(d.immediate());
  if (size != 16 && (global_level || (size != 4 && size != 8))) d.invalid("bad size");
  const bool has_policy = d.take("L2::cache_hint"), has_limit = d.remaining() > has_policy;
  const bool limit_is_flag = has_limit && d.peek().kind == Operand::named && d.symbol(d.peek()).type == pred_type;
  const Row limit = has_limit ? d.source(limit_is_flag ? pred_type : u32_type) : d.builder.constant(size);
  if (has_policy) d.source(u64_type);
  return [=](Warp& w, Mask lanes) {
    Pointers destinations;
    request(w, lanes, to, size, Access::store, destinations);
    Addresses sources;
    Mask reading = 0;
    u64 total = 0;
    for_lanes(lanes, [&](int lane) {
      const u32 wanted = limit_is_flag ? (w[limit][lane] & 1 ? 0 : size) : u32(w[limit][lane]);
      if (wanted > size) w.fault(Fault::Kind::trap, lane, "cp.async source size exceeds the copy size");
      SharedChunk chunk{u32(to.of(w, lane)), size, {}};
      if (wanted) {
        sources[lane] = from.of(w, lane);
        reading |= lane_bit(lane);
        total += wanted;
        const u32 alignment = size;
        const std::byte* in = locate(w, lane, Space::global, sources[lane], wanted, alignment, Access::load);
        std::memcpy(chunk.data.data(), in, wanted);
      }
      poison(w.block, chunk.address, size);
      w.threads[lane].copies.add(chunk);
    });
    if (reading) count_global(w.grid.counters, reading, sources, total, Access::load);
  };
}

Op wait_for_copies(bool commit, u64 allowed) {
  return per_thread([=](Warp& w, int, Thread& thread) {
    thread.copies.committed += commit;
    thread.copies.complete_before(thread.copies.all_but(allowed),
                                  [&](const SharedChunk& chunk) { w.block.land(chunk); });
  });
}

Op arrive_after_copies(Decoder& d) {
  d.require(d.take("arrive") && d.take("b64"));
  return per_thread([counted = d.take("noinc"), address = d.address(d.space())](Warp& w, int lane, Thread& thread) {
    const Mbarrier barrier(w, lane, address);
    if (!counted) barrier.add_pending();
    barrier.defer([&w, &thread, barrier, issued = thread.copies.added] {
      thread.copies.complete_first(issued, [&](const SharedChunk& chunk) { w.block.land(chunk); });
      barrier.arrive(1, false);
    });
  });
}

// The two ends of a bulk copy.
class BulkOperands {
 public:
  BulkOperands(Decoder& d, int rank, Space to, Space from)
      : access_(to == Space::global ? Access::store : Access::load) {
    if (access_ == Access::load) shared_ = d.address(to);
    if (rank) {
      if (d.peek().items.size() != 2 || d.peek().items[1].items.size() != std::size_t(rank))
        d.invalid("bad coordinates");
      for (const Operand& coordinate : d.peek().items[1].items) coordinates_.push_back(d.source(coordinate, s32_type));
    }
    other_ = d.address(rank ? Space::generic : access_ == Access::load ? from : to);
    if (access_ == Access::store) shared_ = d.address(from);
    if (!rank) size_ = d.source(u32_type);
  }

  BulkCopy plan(Warp& w, int lane) const {
    if (coordinates_.empty()) return plan_linear_copy(w, lane, shared_, other_, u32(w[size_][lane]), access_);
    return plan_tensor_copy(w, lane, shared_, other_, coordinates_, access_);
  }

 private:
  Access access_;
  Address shared_{}, other_{};
  std::vector<Row> coordinates_;
  Row size_ = no_row;
};

// Begins the part of a load that goes to the block of `barrier`.
void deliver(const Mbarrier& barrier, const BulkCopy& copy, const std::vector<std::byte>& data) {
  Block& block = barrier.block();
  for (const BulkCopy::Piece& piece : copy.pieces) poison(block, piece.shared % block_window_bytes, piece.size);
  barrier.defer([&block, barrier, copy, data] {
    const std::byte* in = data.data();
    for (const BulkCopy::Piece& piece : copy.pieces) {
      std::memcpy(&block.shared[piece.shared % block_window_bytes], in, piece.size);
      in += piece.size;
    }
    barrier.add_bytes(-s64{copy.bytes});
  });
}

// A multicast writes its data, and signals its mbarrier, at the same offsets in each block of its mask.
Op bulk_load(Decoder& d, const BulkOperands& operands, Space to) {
  d.require(d.take("mbarrier::complete_tx::bytes"));
  const Address address = d.address(to);
  const Row mask = d.take("multicast::cluster") ? d.source({Type::uint, 16}) : no_row;
  d.skip_cache_policy();
  return per_thread([=](Warp& w, int lane, Thread&) {
    const Mbarrier barrier(w, lane, address);
    const BulkCopy copy = operands.plan(w, lane);
    const std::vector<std::byte> data = fetch(copy);
    if (mask != no_row)
      return for_lanes(w[mask][lane] & 0xFFFF, [&](u32 rank) { deliver(barrier.in_block(rank), copy, data); });
    if (!copy.pieces.empty() && &block_at(w, lane, copy.pieces[0].shared) != &barrier.block())
      w.fault(Fault::Kind::illegal_address, lane, "a copy's mbarrier must be in the block of its destination");
    deliver(barrier, copy, data);
  });
}

void store_piece(const std::byte* from, const BulkCopy::Piece& piece, const std::optional<Reduction>& reduction) {
  if (!piece.other) return;
  if (!reduction) {
    std::memcpy(piece.other, from, piece.size);
    return;
  }
  for (u32 at = 0, bytes = reduction->type.bytes(); at < piece.size; at += bytes) {
    u64 old = 0, operand = 0;
    std::memcpy(&old, piece.other + at, bytes);
    std::memcpy(&operand, from + at, bytes);
    const u64 result = reduction->apply(old, operand, true);
    std::memcpy(piece.other + at, &result, bytes);
  }
}

Op bulk_store(Decoder& d, const BulkOperands& operands, bool tensor) {
  d.require(d.take("bulk_group"));
  std::optional<Reduction> given;
  if (d.take("reduce")) given = Reduction{Reduction::decode_kind(d), tensor ? Type{} : d.type()};
  d.skip_cache_policy();
  return per_thread([=](Warp& w, int lane, Thread& thread) {
    BulkCopy copy = operands.plan(w, lane);
    std::optional<Reduction> reduction = given;
    if (reduction && tensor) reduction->type = copy.element;
    if (reduction && reduction->type.kind == Type::tf32)
      w.fault(Fault::Kind::unsupported, lane, "unsupported tf32 reduction");
    thread.bulk_stores.add([&w, reduction, copy = std::move(copy)] {
      for (const BulkCopy::Piece& piece : copy.pieces) store_piece(&w.block.shared[piece.shared], piece, reduction);
      ++w.grid.epoch;
    });
  });
}

Op bulk(Decoder& d) {
  if (d.take("commit_group")) return per_thread([](Warp&, int, Thread& thread) { ++thread.bulk_stores.committed; });
  if (d.take("wait_group")) {
    d.take("read");
    return per_thread([allowed = d.immediate()](Warp&, int, Thread& thread) {
      thread.bulk_stores.complete_before(thread.bulk_stores.all_but(allowed), [](auto& store) { store(); });
    });
  }
  d.require(d.choose({"im2col", "im2col_no_offs", "im2col::w", "im2col::w::128", "tile::gather4", "tile::scatter4"}) <
            0);
  const int rank = d.take("tensor") ? 1 + d.must_choose({"1d", "2d", "3d", "4d", "5d"}) : 0;
  d.take("tile");
  if (d.take("prefetch")) {
    d.ignore({"L2", "global", "L2::cache_hint"});
    while (d.remaining()) d.next();
    return no_op();
  }
  const Space to = d.space(), from = d.space();
  const BulkOperands operands(d, rank, to, from);
  return to == Space::global ? bulk_store(d, operands, rank != 0) : bulk_load(d, operands, to);
}

Op cp(Decoder& d) {
  d.require(d.take("async"));
  if (d.take("bulk")) return bulk(d);
  if (d.take("commit_group")) return per_thread([](Warp&, int, Thread& thread) { ++thread.copies.committed; });
  if (d.take("wait_group")) return wait_for_copies(false, d.immediate());
  if (d.take("wait_all")) return wait_for_copies(true, 0);
  return d.take("mbarrier") ? arrive_after_copies(d) : small_copy(d);
}

}  // namespace

Opcodes copy_opcodes() { return {{"cp", cp}}; }

}  // namespace simgpu::ptx
