// Profile: the memory traffic and the divergence of a launch for each source line, as the `check` device counts them.
#pragma once

#include <algorithm>
#include <cube/core/launch.hpp>
#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube {

namespace detail {
/// Global memory moves in aligned blocks of this size.
inline constexpr u32 sector_bytes = 32;
}  // namespace detail

struct Profile {
  /// Accesses, branches and steps count once for a plane, however many of its units take part.
  struct Counts {
    u64 bytes_loaded = 0, sectors_loaded = 0;  ///< what the units requested, and the sectors that it took
    u64 bytes_stored = 0, sectors_stored = 0;
    u64 shared_accesses = 0;
    u64 bank_conflicts = 0;  ///< the passes through shared memory beyond the fewest possible
    u64 atomics = 0;
    u64 branches = 0, divergent_branches = 0;  ///< A counted loop branches before each iteration and after the last.
    u64 steps = 0;                             ///< ops of any kind
    u64 active_units = 0;                      ///< added up over the steps
  };

  struct Line {
    std::string file;
    int line = 0;
    Counts counts;
    u32 struct_bytes = 0;  ///< If neighbouring units access a member of neighbouring structs here, the size of those.
  };

  std::string kernel;
  std::vector<Line> lines;

  Counts total() const {
    Counts sum;
    for (const Line& line : lines) {
      for (const auto member :
           {&Counts::bytes_loaded, &Counts::sectors_loaded, &Counts::bytes_stored, &Counts::sectors_stored,
            &Counts::shared_accesses, &Counts::bank_conflicts, &Counts::atomics, &Counts::branches,
            &Counts::divergent_branches, &Counts::steps, &Counts::active_units}) {
        sum.*member += line.counts.*member;
      }
    }
    return sum;
  }

  /// The line with the most needless sectors and bank conflicts, or else with the most divergent branches. Null if no
  /// line has any of them.
  const Line* worst() const {
    const Line* found = nullptr;
    std::pair<u64, u64> highest_cost;
    for (const Line& line : lines) {
      const std::pair cost(needless_sectors(line.counts) + line.counts.bank_conflicts, line.counts.divergent_branches);
      if (cost <= highest_cost) continue;
      found = &line;
      highest_cost = cost;
    }
    return found;
  }

  /// A table to print: the lines that access memory or branch, and what to do about the worst.
  std::string table() const {
    const Line* const marked = worst();
    const auto label = [&](const Line& line) {
      return detail::text({&line == marked ? "> " : "  ", line.file.substr(line.file.rfind('/') + 1), ":", line.line});
    };
    std::size_t width = 8;
    for (const Line& line : lines) width = std::max(width, label(line).size() + 1);

    std::string out = detail::text({"profile of kernel ", detail::quote(kernel), "\n"});
    out +=
        row("  line", width, {"bytes asked", "bytes moved", "shared", "conflicts", "atomics", "divergent", "active"});
    for (const Line& line : lines) {
      const Counts& c = line.counts;
      if (c.bytes_loaded + c.bytes_stored + c.shared_accesses + c.atomics + c.branches != 0)
        out += row_of_counts(label(line), width, c);
    }
    out += row_of_counts("  total", width, total());
    if (marked != nullptr)
      detail::append(out, {"The worst line is ", marked->file, ":", marked->line, ", with ", advice(*marked)});
    return out;
  }

 private:
  static u64 needless_sectors(const Counts& counts) {
    const auto excess = [](u64 sectors, u64 bytes) {
      return sectors - std::min(sectors, detail::divide_up(bytes, detail::sector_bytes));
    };
    return excess(counts.sectors_loaded, counts.bytes_loaded) + excess(counts.sectors_stored, counts.bytes_stored);
  }

  static std::string row(std::string label, std::size_t label_width, detail::TextParts cells) {
    constexpr std::size_t cell_width = 13;
    std::string out = std::move(label);
    out.resize(label_width, ' ');
    for (const detail::TextPart& part : cells) {
      const std::string cell = detail::text({part});
      out.append(cell.size() < cell_width ? cell_width - cell.size() : 1, ' ').append(cell);
    }
    return out + '\n';
  }

  static std::string row_of_counts(std::string label, std::size_t label_width, const Counts& c) {
    return row(std::move(label), label_width,
               {c.bytes_loaded + c.bytes_stored, (c.sectors_loaded + c.sectors_stored) * detail::sector_bytes,
                c.shared_accesses, c.bank_conflicts, c.atomics, detail::text({c.divergent_branches, "/", c.branches}),
                c.steps == 0 ? 0 : (c.active_units + c.steps / 2) / c.steps});
  }

  static std::string advice(const Line& line) {
    const Counts& counts = line.counts;
    const u64 sectors = needless_sectors(counts), conflicts = counts.bank_conflicts;
    if (sectors + conflicts == 0)
      return detail::text({counts.divergent_branches, " divergent branches. Let whole planes go the same way.\n"});
    if (sectors >= conflicts && line.struct_bytes != 0) {
      return detail::text({sectors, " needless sectors, since each member is accessed with the stride of its struct, ",
                           line.struct_bytes,
                           " bytes. A cache hides that if the kernel uses all the members. Otherwise, ",
                           "keep each in a buffer of its own.\n"});
    }
    if (sectors >= conflicts)
      return detail::text({sectors, " needless sectors. Let neighbouring units access neighbouring elements.\n"});
    return detail::text({conflicts, " bank conflicts. Pad each row of the shared array by one element.\n"});
  }
};

}  // namespace cube
