// What a launch asks of a GPU, line by line, as the `check` device counts it.
#pragma once

#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <vector>

namespace cube {

namespace detail {
/// Global memory moves in aligned blocks of this size.
inline constexpr u32 sector_bytes = 32;
}  // namespace detail

struct Profile {
  /// Accesses, branches and steps count once for a plane, however many of its units take part.
  struct Counts {
    u64 bytes_loaded = 0, sectors_loaded = 0;  ///< what the units asked of buffers, and what had to move for it
    u64 bytes_stored = 0, sectors_stored = 0;
    u64 shared_accesses = 0;
    u64 bank_conflicts = 0;  ///< the passes through shared memory beyond the fewest possible
    u64 atomics = 0;
    u64 branches = 0, divergent_branches = 0;  ///< A counted loop branches before each round and after the last.
    u64 steps = 0;                             ///< ops of any kind
    u64 active_units = 0;                      ///< added up over the steps
  };

  struct Line {
    std::string file;
    int line = 0;
    Counts counts;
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
    u64 most = 0, most_divergent = 0;
    for (const Line& line : lines) {
      const u64 waste = detail_needless_sectors(line.counts) + line.counts.bank_conflicts;
      if (waste < most || (waste == most && line.counts.divergent_branches <= most_divergent)) continue;
      found = &line, most = waste, most_divergent = line.counts.divergent_branches;
    }
    return found;
  }

  /// For people: the lines that access memory or branch, and what to do about the worst.
  std::string table() const;

  static u64 detail_needless_sectors(const Counts& counts) {
    const auto excess = [](u64 sectors, u64 bytes) {
      const u64 fewest = (bytes + detail::sector_bytes - 1) / detail::sector_bytes;
      return sectors > fewest ? sectors - fewest : 0;
    };
    return excess(counts.sectors_loaded, counts.bytes_loaded) + excess(counts.sectors_stored, counts.bytes_stored);
  }
};

namespace detail {

[[gnu::cold]] inline void append_row(std::string& out, Pieces cells, std::size_t first_width) {
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string cell = text({cells[i]});
    const std::size_t width = i == 0 ? first_width : 13, gap = cell.size() < width ? width - cell.size() : 1;
    i == 0 ? out.append(cell).append(gap, ' ') : out.append(gap, ' ').append(cell);
  }
  out += '\n';
}

[[gnu::cold]] inline void append_counts(std::string& out, const std::string& name, const Profile::Counts& c,
                                        std::size_t first_width) {
  append_row(out,
             {name, c.bytes_loaded + c.bytes_stored, (c.sectors_loaded + c.sectors_stored) * detail::sector_bytes,
              c.shared_accesses, c.bank_conflicts, c.atomics, text({c.divergent_branches, "/", c.branches}),
              c.steps == 0 ? 0 : (c.active_units + c.steps / 2) / c.steps},
             first_width);
}

}  // namespace detail

[[gnu::cold]] inline std::string Profile::table() const {
  const auto name_of = [&](const Line& line) {
    return detail::text(
        {&line == worst() ? "> " : "  ", line.file.c_str() + (line.file.rfind('/') + 1), ":", line.line});
  };
  std::size_t width = 8;
  for (const Line& line : lines) width = name_of(line).size() >= width ? name_of(line).size() + 1 : width;
  std::string out = detail::text({"profile of kernel ", detail::quote(kernel), "\n"});
  detail::append_row(
      out, {"  line", "bytes asked", "bytes moved", "shared", "conflicts", "atomics", "divergent", "active"}, width);
  for (const Line& line : lines) {
    const Counts& c = line.counts;
    if (c.bytes_loaded + c.bytes_stored + c.shared_accesses + c.atomics + c.branches != 0)
      detail::append_counts(out, name_of(line), c, width);
  }
  detail::append_counts(out, "  total", total(), width);
  const Line* const line = worst();
  if (line == nullptr) return out;
  const u64 sectors = detail_needless_sectors(line->counts), conflicts = line->counts.bank_conflicts;
  detail::append(out,
                 {"The worst line is ", line->file, ":", line->line, ", with ",
                  sectors + conflicts == 0 ? line->counts.divergent_branches
                  : sectors >= conflicts   ? sectors
                                           : conflicts,
                  sectors + conflicts == 0 ? " divergent branches. Let whole planes go the same way.\n"
                  : sectors >= conflicts   ? " needless sectors. Let neighbouring units access neighbouring elements.\n"
                                           : " bank conflicts. Pad each row of the shared array by one element.\n"});
  return out;
}

}  // namespace cube
