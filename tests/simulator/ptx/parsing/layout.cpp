// Orders basic blocks topologically, with each loop contiguous and ending in one added latch that all its back edges
// pass through. Running the earliest lanes first then reconverges a warp at every join, loop iteration and loop exit,
// wherever the compiler happened to put the blocks.
#include <algorithm>

#include "../state.hpp"
#include "builder.hpp"

namespace simgpu::ptx {
namespace {

struct Node {
  u32 first = 0, end = 0;  // its instructions; none in a latch
  // One per edge of the last instruction, then the fall-through. A latch has just its loop's header.
  std::vector<u32> successors{};
  u32 pc = 0;
};

class Layout {
 public:
  explicit Layout(std::vector<ParsedInstruction> instructions) : instructions_(std::move(instructions)) {
    split();
    std::vector<u32> all(nodes_.size());
    for (u32 i = 0; i < all.size(); ++i) all[i] = i;
    arrange(all, 0);
  }

  void emit(Program& program) {
    std::vector<std::pair<u32, u32>> edges;  // edge id, node
    for (std::size_t i = 0; i < order_.size(); ++i) {
      Node& node = nodes_[order_[i]];
      node.pc = u32(program.code.size());
      for (u32 at = node.first; at < node.end; ++at) program.code.push_back(std::move(instructions_[at].instruction));
      const bool is_latch = node.first == node.end;
      if (!is_latch) {
        const ParsedInstruction& last = instructions_[node.end - 1];
        for (std::size_t e = 0; e < last.edges.size(); ++e) edges.emplace_back(last.edges[e].id, node.successors[e]);
        if (!last.falls_through || (i + 1 < order_.size() && order_[i + 1] == node.successors.back())) continue;
      }
      const u32 edge = u32(program.edges.size());
      program.edges.push_back(0);
      edges.emplace_back(edge, node.successors.back());
      Op jump = [edge, is_latch](Warp& w, Mask) {
        w.pc = w.grid.program.edges[edge];
        if (is_latch) w.end_iteration();
      };
      program.code.push_back({.op = std::move(jump), .line = program.code.back().line, .counted = false});
    }
    for (const auto& [edge, node] : edges) program.edges[edge] = nodes_[node].pc;
  }

 private:
  // Tarjan's search for the strongly connected components of a region.
  struct Search {
    const std::vector<Node>& nodes;
    std::unordered_map<u32, u32> number{};  // of the region's nodes: 0 until visited, in_component once in a component
    std::vector<u32> stack{};
    std::vector<std::vector<u32>> components{};  // in reverse topological order, each with its header first
    u32 visited = 0;
    static constexpr u32 in_component = ~u32{0};

    u32 visit(u32 node) {
      const std::size_t depth = stack.size();
      u32 lowest = number[node] = ++visited;
      stack.push_back(node);
      for (u32 next : nodes[node].successors)
        if (const auto found = number.find(next); found != number.end())
          lowest = std::min(lowest, found->second ? found->second : visit(next));
      if (lowest != number[node]) return lowest;
      components.emplace_back(stack.begin() + std::ptrdiff_t(depth), stack.end());
      stack.resize(depth);
      for (u32 member : components.back()) number[member] = in_component;
      return in_component;
    }
  };

  void split() {
    std::vector<bool> leads(instructions_.size() + 1);
    leads[0] = true;
    for (u32 i = 0; i < instructions_.size(); ++i) {
      if (!instructions_[i].edges.empty() || !instructions_[i].falls_through) leads[i + 1] = true;
      for (const ParsedInstruction::Edge& edge : instructions_[i].edges) leads[edge.target] = true;
    }
    std::vector<u32> node_of(instructions_.size());
    for (u32 i = 0; i < instructions_.size(); ++i) {
      if (leads[i]) nodes_.push_back({.first = i});
      nodes_.back().end = i + 1;
      node_of[i] = u32(nodes_.size()) - 1;
    }
    for (Node& node : nodes_) {
      const ParsedInstruction& last = instructions_[node.end - 1];
      for (const ParsedInstruction::Edge& edge : last.edges) node.successors.push_back(node_of[edge.target]);
      if (last.falls_through) node.successors.push_back(node_of[node.end]);
    }
  }

  void arrange(const std::vector<u32>& region, u32 entry) {
    Search search{nodes_};
    for (u32 node : region) search.number[node] = 0;
    search.visit(entry);
    std::ranges::reverse(search.components);
    for (const std::vector<u32>& component : search.components) {
      const u32 header = component.front();
      if (component.size() == 1 && std::ranges::count(nodes_[header].successors, header) == 0) {
        order_.push_back(header);
        continue;
      }
      const u32 latch = u32(nodes_.size());
      for (u32 node : component) std::ranges::replace(nodes_[node].successors, header, latch);
      nodes_.push_back({.successors = {header}});
      arrange(component, header);
      order_.push_back(latch);
    }
  }

  std::vector<ParsedInstruction> instructions_;
  std::vector<Node> nodes_;
  std::vector<u32> order_;
};

}  // namespace

void lay_out(std::vector<ParsedInstruction> instructions, Program& program) {
  Layout(std::move(instructions)).emit(program);
}

}  // namespace simgpu::ptx
