// Block barriers, and the warp-level collectives: shfl, vote, match, redux and elect.
#include <algorithm>

#include "../memory/access.hpp"

namespace simgpu::ptx {
namespace {

using Values = std::array<u64, warp_lanes>;

u64 input(const Warp& w, int lane, int index) { return w[w.collective[lane]->inputs[index]][lane]; }

Values first_inputs(const Warp& w, Mask participants) {
  Values values;
  for_lanes(participants, [&](int lane) { values[lane] = input(w, lane, 0); });
  return values;
}

Mask ballot(const Warp& w, Mask participants) {
  Mask votes = 0;
  for_lanes(participants,
            [&](int lane) { votes |= Mask((input(w, lane, 0) ^ w.collective[lane]->negate) & 1) << lane; });
  return votes;
}

void put(Warp& w, int lane, u64 result, bool predicate = false) {
  w[w.collective[lane]->predicate_result][lane] = predicate;
  w[w.collective[lane]->result][lane] = result;
}

void put_all(Warp& w, Mask participants, u64 result, bool predicate = false) {
  for_lanes(participants, [&](int lane) { put(w, lane, result, predicate); });
}

// Starts decoding a collective with its results.
Collective with_results(Decoder& d, u32 mode, void (*complete)(Warp&, Mask, u32)) {
  d.require(d.take("sync"));
  const Row result = d.dest();
  return {complete, mode, no_row, result, d.paired_dest()};
}

void predicate_input(Decoder& d, Collective& c) {
  const Predicate predicate = d.predicate();
  c.inputs[0] = predicate.row;
  c.negate = predicate.negate;
}

Op among(Row members, Collective c) {
  c.members = members;
  return [c](Warp& w, Mask lanes) { w.join_collective(c, lanes); };
}

enum Shuffle { shuffle_up, shuffle_down, shuffle_butterfly, shuffle_index };

Op shfl(Decoder& d) {
  const Type t = d.type();
  Collective c =
      with_results(d, d.must_choose({"up", "down", "bfly", "idx"}), [](Warp& w, Mask participants, u32 mode) {
        const Values values = first_inputs(w, participants);
        for_lanes(participants, [&](int lane) {
          const int b = int(input(w, lane, 1) & 31), control = int(input(w, lane, 2));
          const int segment = control >> 8 & 31, lowest = lane & segment, limit = lowest | (control & 31 & ~segment);
          int from = mode == shuffle_up          ? lane - b
                     : mode == shuffle_down      ? lane + b
                     : mode == shuffle_butterfly ? lane ^ b
                                                 : lowest | (b & ~segment);
          const bool in_range = mode == shuffle_up ? from >= limit : from <= limit;
          if (!in_range) from = lane;
          put(w, lane, participants & lane_bit(from) ? values[from] : poison_word, in_range);
        });
      });
  c.inputs = {d.source(t), d.source(t), d.source(t)};
  return among(d.source(u32_type), c);
}

Op vote(Decoder& d) {
  d.type();
  Collective c =
      with_results(d, d.must_choose({"all", "any", "uni", "ballot"}), [](Warp& w, Mask participants, u32 mode) {
        const Mask votes = ballot(w, participants);
        const u64 results[] = {votes == participants, votes != 0, votes == participants || votes == 0, votes};
        put_all(w, participants, results[mode]);
      });
  predicate_input(d, c);
  return among(d.source(u32_type), c);
}

Op match(Decoder& d) {
  const Type t = d.type();
  Collective c = with_results(d, t.bits * 2 + d.must_choose({"any", "all"}), [](Warp& w, Mask participants, u32 mode) {
    const Values values = first_inputs(w, participants);
    for_lanes(participants, [&](int lane) {
      Mask same = 0;
      for_lanes(participants,
                [&](int other) { same |= Mask(((values[lane] ^ values[other]) & low_bits(mode / 2)) == 0) << other; });
      put(w, lane, mode % 2 && same != participants ? 0 : same, same == participants);
    });
  });
  c.inputs[0] = d.source(t);
  return among(d.source(u32_type), c);
}

Op redux(Decoder& d) {
  const Type t = d.type();
  d.require(t.is_integer());
  Collective c =
      with_results(d, Reduction::decode_kind(d) * 2 + t.is_signed(), [](Warp& w, Mask participants, u32 mode) {
        const Reduction op{Reduction::Kind(mode / 2), mode % 2 ? s32_type : u32_type};
        u64 total = input(w, first_lane(participants), 0);
        for_lanes(participants & (participants - 1),
                  [&](int lane) { total = op.apply(total, input(w, lane, 0), false); });
        put_all(w, participants, total);
      });
  c.inputs[0] = d.source(t);
  return among(d.source(u32_type), c);
}

Op elect(Decoder& d) {
  const Collective c = with_results(d, 0, [](Warp& w, Mask participants, u32) {
    for_lanes(participants,
              [&](int lane) { put(w, lane, first_lane(participants), lane == first_lane(participants)); });
  });
  return among(d.source(u32_type), c);
}

Op activemask(Decoder& d) {
  d.type();
  return [dest = d.dest()](Warp& w, Mask lanes) { for_lanes(lanes, [&](int lane) { w[dest][lane] = lanes; }); };
}

enum BarrierMode { barrier_sync, barrier_arrive, barrier_count, barrier_all, barrier_any };

// A warp arrives at a barrier when all its live lanes have, and then counts as 32 threads.
void arrive_at_barrier(Warp& w, Mask participants, u32 mode) {
  const int leader = first_lane(participants);
  const u32 id = u32(input(w, leader, 1)), threads = u32(input(w, leader, 2));
  for_lanes(participants, [&](int lane) {
    if (u32(input(w, lane, 1)) != id) w.fault(Fault::Kind::trap, lane, "lanes of one warp are at different barriers");
  });
  if (id >= w.block.barriers.size() || threads % warp_lanes)
    w.fault(Fault::Kind::trap, leader, "bad barrier number or thread count");
  Barrier& barrier = w.block.barriers[id];
  if (barrier.arrived_threads && barrier.expected_threads != threads) {
    const u32 whole = u32(w.block.warps.size()) * warp_lanes;
    if ((threads ? threads : whole) != (barrier.expected_threads ? barrier.expected_threads : whole))
      w.fault(Fault::Kind::trap, leader, "warps disagree on the thread count of barrier " + std::to_string(id));
  }
  barrier.expected_threads = threads;
  barrier.arrived_threads += warp_lanes;
  if (mode >= barrier_count) {
    barrier.votes += std::popcount(ballot(w, participants));
    barrier.voters += std::popcount(participants);
  }
  if (mode != barrier_arrive) {
    barrier.waiting_warps |= 1u << w.index;
    w.hold(participants);
  }
  ++w.grid.counters.barriers;
  w.block.release_if_complete(barrier);
}

// A warp arrives at the cluster's barrier when all its live lanes have.
void arrive_at_cluster_barrier(Warp& w, Mask participants, u32) {
  if (!w.block.cluster.all_arrived(w.cluster_arrivals))
    w.fault(Fault::Kind::trap, first_lane(participants), "a second arrival before the cluster's barrier has completed");
  ++w.cluster_arrivals;
  w.cluster_waits_due = participants;
  ++w.grid.epoch;
  ++w.grid.counters.barriers;
}

Op cluster_barrier(Decoder& d) {
  d.ordering();
  d.take("aligned");
  const Row sink = d.builder.sink();
  if (d.take("arrive")) return among(d.builder.constant(all_lanes), {arrive_at_cluster_barrier, 0, no_row, sink, sink});
  d.require(d.take("wait"));
  return [](Warp& w, Mask lanes) {
    if (lanes & ~w.cluster_waits_due)
      w.fault(Fault::Kind::deadlock, first_lane(lanes), "a wait for the cluster's barrier without an arrival");
    if (!w.block.cluster.all_arrived(w.cluster_arrivals)) return w.retry(lanes);
    w.cluster_waits_due &= ~lanes;
  };
}

// bar and barrier.
Op barrier(Decoder& d) {
  if (d.take("cluster")) return cluster_barrier(d);
  const Row sink = d.builder.sink();
  if (d.take("warp")) {
    d.require(d.take("sync"));
    return among(d.source(u32_type), {[](Warp&, Mask, u32) {}, 0, no_row, sink, sink});
  }
  d.ignore({"cta", "aligned"});
  Collective c{arrive_at_barrier, u32(d.must_choose({"sync", "arrive", "red"})), no_row, sink, sink};
  const bool reduces = c.mode == barrier_count;
  if (reduces) {
    c.mode += d.must_choose({"popc", "and", "or"});
    d.type();
    c.result = d.dest();
  }
  c.inputs[1] = d.source(u32_type);
  c.inputs[2] = d.remaining() > reduces ? d.source(u32_type) : d.builder.constant(0);
  if (reduces) predicate_input(d, c);
  return among(d.builder.constant(all_lanes), c);
}

}  // namespace

// Exited warps no longer count toward a barrier of the whole block.
void Block::release_if_complete(Barrier& barrier) {
  const u32 whole = u32(warps.size()) * warp_lanes, live_threads = u32(std::popcount(live_warps)) * warp_lanes;
  const u32 needed =
      barrier.expected_threads && barrier.expected_threads != whole ? barrier.expected_threads : live_threads;
  if (barrier.arrived_threads == 0 || barrier.arrived_threads < needed) return;
  for_lanes(barrier.waiting_warps, [&](int index) {
    Warp& w = warps[index];
    const u32 mode = w.collective[first_lane(w.live)]->mode;
    if (mode != barrier_sync)
      put_all(w, w.live,
              mode == barrier_count ? barrier.votes
              : mode == barrier_all ? barrier.votes == barrier.voters
                                    : barrier.votes != 0);
    w.release(w.live);
  });
  barrier = {};
}

Opcodes sync_opcodes() {
  return {{"shfl", shfl},   {"vote", vote},      {"match", match},
          {"redux", redux}, {"elect", elect},    {"activemask", activemask},
          {"bar", barrier}, {"barrier", barrier}};
}

}  // namespace simgpu::ptx
