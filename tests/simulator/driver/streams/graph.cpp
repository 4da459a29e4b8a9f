// Captured graphs: instantiation, update and launch.
#include <algorithm>

#include "../core/log.hpp"
#include "../memory/memory.hpp"
#include "capture.hpp"

namespace simgpu::driver {
namespace {

struct Executable {
  Graph graph;
  bool auto_free = false;
  OperationPtr last_launch;
};

struct Template {
  Graph graph;
  std::weak_ptr<Executable> latest;
};

auto& templates = never_destroyed<HandleTable<CUgraph, Template>>();
auto& executables = never_destroyed<HandleTable<CUgraphExec, Executable>>();

Template& template_of(CUgraph handle) { return *templates.at(handle, "graph", CUDA_ERROR_INVALID_VALUE); }

Executable& executable_of(CUgraphExec handle) {
  return *executables.at(handle, "executable graph", CUDA_ERROR_INVALID_VALUE);
}

void claim_allocations(const Executable& executable) {
  for (const auto& owned : executable.graph.allocations)
    REQUIRE(executable.auto_free || !owned->unfreed, INVALID_VALUE, "an allocation of the last launch was not freed");
  for (const auto& owned : executable.graph.allocations) owned->unfreed = !owned->freed_by_graph;
}

void launch_graph(Executable& executable, Stream& stream) {
  if (stream.capture)
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph launch cannot be captured");
  for (const Node& node : executable.graph.nodes)
    REQUIRE(node.context->active, CONTEXT_IS_DESTROYED, "the graph was captured in a context that is gone");
  forbid_implicit_dependency(stream);
  claim_allocations(executable);

  const OperationPtr begin = submit(stream, {}, {executable.last_launch});
  std::vector<OperationPtr> operations;
  for (const Node& node : executable.graph.nodes) {
    std::vector after{begin};
    for (const std::size_t earlier : node.after) after.push_back(operations[earlier]);
    operations.push_back(schedule(*node.context, node.action, std::move(after)));
  }
  executable.last_launch = submit(stream, {}, std::move(operations));
}

CUgraphExecUpdateResult compare(const Graph& old, const Graph& updated) {
  if (!std::ranges::equal(old.nodes, updated.nodes, {}, &Node::after, &Node::after))
    return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  const auto kind = [](const Node& node) { return node.action.kind; };
  if (!std::ranges::equal(old.nodes, updated.nodes, {}, kind, kind))
    return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
  if (!old.allocations.empty() || !updated.allocations.empty()) return CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
  return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

}  // namespace

CUgraph register_graph(Graph graph) {
  ++outstanding.graphs;
  return templates.add(std::make_shared<Template>(Template{std::move(graph), {}}));
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuGraphDestroy(CUgraph handle) {
  return call(__func__, [&] {
    template_of(handle);
    templates.erase(handle);
    --outstanding.graphs;
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return call(__func__, [&] {
    REQUIRE(!nodes, NOT_SUPPORTED, "simgpu counts a graph's nodes but has no handles for them");
    deref(count) = template_of(handle).graph.nodes.size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph handle, unsigned long long flags) {
  return call(__func__, [&] {
    current_context();
    deref(out);
    Template& source = template_of(handle);
    constexpr unsigned long long auto_free_flag = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    REQUIRE(!(flags & ~(auto_free_flag | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)), INVALID_VALUE,
            "flags %#llx are invalid or not simulated", flags);
    REQUIRE(source.graph.allocations.empty() || source.latest.expired(), INVALID_VALUE,
            "a graph that allocates can have only one executable at a time");
    const auto executable = std::make_shared<Executable>(Executable{source.graph, (flags & auto_free_flag) != 0, {}});
    source.latest = executable;
    ++outstanding.graphs;
    *out = executables.add(executable);
  });
}

CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph source, CUgraphExecUpdateResultInfo* info) {
  return call(__func__, [&] {
    Graph& graph = executable_of(handle).graph;
    deref(info) = {compare(graph, template_of(source).graph), nullptr, nullptr};
    REQUIRE(info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS, GRAPH_EXEC_UPDATE_FAILURE,
            "the graphs differ in shape, or allocate memory");
    graph = template_of(source).graph;
  });
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
  return call(__func__, [&] {
    executable_of(handle);
    resolve(stream);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return call(__func__, [&] { launch_graph(executable_of(handle), resolve(stream)); });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call(__func__, [&] {
    executable_of(handle);
    executables.erase(handle);
    --outstanding.graphs;
  });
}
