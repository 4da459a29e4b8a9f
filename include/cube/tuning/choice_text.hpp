// Parses and edits the text of autotune.txt, which docs/autotune.md describes. Every later release must read format 1.
//
// People edit the file too. So each line is kept as it was written, and parsing looks at a normalized copy.
#pragma once

#include <algorithm>
#include <charconv>
#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::tuning {

struct Timing {
  std::size_t candidate;
  u64 nanoseconds;
};

/// The candidates that have been timed for one key, in order of preference.
using Ranking = std::vector<Timing>;

struct ChoiceLine {
  explicit ChoiceLine(std::string written) : raw(std::move(written)) {
    bool is_quoted = false, follows_space = false;
    for (std::string_view rest = raw; !rest.empty() && !has_comment();) {
      std::size_t taken = 1;
      if (is_quoted) {
        taken = rest.starts_with("\\\"") || rest.starts_with("\\\\") ? 2 : 1;
        is_quoted = rest[0] != '"';
        normalized += rest.substr(0, taken);
      } else if (rest[0] == '#' || rest.starts_with("//")) {
        comment = raw.size() - rest.size();
      } else if (const std::size_t space = space_at(rest); space != 0) {
        taken = space;
        follows_space = !normalized.empty();
      } else {
        if (follows_space) normalized += ' ';
        follows_space = false;
        is_quoted = rest[0] == '"';
        normalized += lower_case(rest[0]);
      }
      rest.remove_prefix(taken);
    }
  }

  bool has_comment() const { return comment != std::string::npos; }

  std::string raw;         ///< with its line ending
  std::string normalized;  ///< without the comment, and outside quotes in lower case and with single spaces
  std::size_t comment = std::string::npos;  ///< its offset in `raw`

 private:
  /// The length of the white space character at the front, or 0. A no-break space counts, and so does a byte order
  /// mark, which concatenated files have in the middle.
  static std::size_t space_at(std::string_view rest) {
    for (const std::string_view invisible : {"\xEF\xBB\xBF", "\xC2\xA0"}) {
      if (rest.starts_with(invisible)) return invisible.size();
    }
    return static_cast<unsigned char>(rest[0]) <= ' ' ? 1 : 0;
  }
};

/// An entry is the five lines of its key, then its results, then `end`.
class ChoiceText {
 public:
  explicit ChoiceText(std::string_view contents = {}) : lines_(lines_of(contents)) {
    if (!lines_.empty() && lines_[0].raw.ends_with("\r\n")) newline_ = "\r\n";
  }

  /// Why the text is not in format 1, and so must not be used or changed. Empty if it is.
  std::string format_problem() const {
    bool has_heading = false, has_words = false;
    for (const ChoiceLine& line : lines_) {
      if (line.normalized.starts_with("cube autotune ") && line.normalized != heading) {
        return text({"it has format ", line.normalized.substr(heading.size() - 1, max_shown_bytes),
                     ", and this release of cube knows only 1"});
      }
      has_heading |= line.normalized == heading;
      has_words |= !line.normalized.empty();
    }
    if (has_heading || !has_words) return {};
    if (contents().find('\0') != std::string::npos) return "it is UTF-16, or no text at all. Save it as UTF-8";
    return text({"it lacks the line ", quote(heading), ". Put that at its top, or delete the file"});
  }

  struct Lookup {
    Ranking ranking;      ///< of the first valid entry for the key
    std::string problem;  ///< describes an invalid entry that may have been meant for the key, if there is one
  };

  Lookup find(const std::string& key, const std::vector<std::string>& names) const { return search(key, names).lookup; }

  /// Adds what the entry for `key` lacks, creating it if need be. `reasons` has a text for each skipped candidate.
  void merge(const std::string& key, const std::vector<std::string>& names, const Ranking& ranking,
             const std::vector<std::string>& reasons) {
    if (!lines_.empty() && !lines_.back().raw.ends_with('\n') && !lines_.back().raw.ends_with('\r'))
      lines_.back().raw += newline_;
    if (std::ranges::count(lines_, heading, &ChoiceLine::normalized) == 0) insert(lines_.size(), text({heading, "\n"}));
    std::optional<Block> entry = search(key, names).entry;
    if (!entry) {
      const std::size_t begin = lines_.size() + 1;
      insert(lines_.size(), text({"\n", key, "end\n"}));
      entry = Block{begin, lines_.size()};
    }

    std::size_t end = entry->end - 1;
    const auto line_with = [&](const std::string& start) {
      std::size_t at = entry->begin;
      while (at < end && !lines_[at].normalized.starts_with(start)) ++at;
      return at;
    };
    for (const Timing& timing : ranking) {
      const std::string name = quote(names[timing.candidate]);
      if (line_with("ran " + name) == end) insert(end++, text({"ran ", name, " ", timing.nanoseconds, " ns\n"}));
      if (const std::size_t at = line_with("skipped " + name); at != end) remove(lines_[at]);
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      const std::string name = quote(names[i]);
      if (!reasons[i].empty() && line_with("ran " + name) == end && line_with("skipped " + name) == end)
        insert(end++, text({"skipped ", name, " ", quote(truncated(reasons[i], max_reason_bytes)), "\n"}));
    }
  }

  /// Removes the oldest entries, but not the one for `key`, those with a comment, or lines that it cannot parse.
  void shrink(u64 wanted_bytes, const std::string& key) {
    u64 bytes = contents().size();
    const std::vector<ChoiceLine> kept_key = lines_of(key);
    for (const Block& block : blocks()) {
      if (bytes <= wanted_bytes) break;
      const std::size_t first = block.begin - (block.begin != 0 && lines_[block.begin - 1].normalized.empty() ? 1 : 0);
      bool stays = !syntax_error_in(block).empty() || has_key(block, kept_key);
      for (std::size_t at = first; at < block.end; ++at) stays |= lines_[at].has_comment();
      for (std::size_t at = first; !stays && at < block.end; ++at) {
        bytes -= lines_[at].raw.size();
        remove(lines_[at]);
      }
    }
  }

  std::string contents() const {
    std::string all;
    for (const ChoiceLine& line : lines_) all += line.raw;
    return all;
  }

 private:
  static constexpr std::string_view heading = "cube autotune 1";
  static constexpr std::size_t max_reason_bytes = 400, max_shown_bytes = 80;

  /// The range of lines of an entry, or of other text between two entries.
  struct Block {
    std::size_t begin, end;
  };

  struct Found {
    Lookup lookup;
    std::optional<Block> entry;
  };

  static std::vector<ChoiceLine> lines_of(std::string_view rest) {
    std::vector<ChoiceLine> lines;
    while (!rest.empty()) {
      std::size_t last = std::min(rest.find_first_of("\r\n"), rest.size() - 1);
      if (rest.substr(last).starts_with("\r\n")) ++last;
      lines.emplace_back(std::string(rest.substr(0, last + 1)));
      rest.remove_prefix(last + 1);
    }
    return lines;
  }

  /// It never splits a UTF-8 character, which would make an editor guess another encoding.
  static std::string_view truncated(std::string_view all, std::size_t bytes) {
    while (bytes > 0 && bytes < all.size() && (all[bytes] & 0xc0) == 0x80) --bytes;
    return all.substr(0, bytes);
  }

  std::vector<Block> blocks() const {
    std::vector<Block> all;
    bool is_open = false;
    for (std::size_t at = 0; at < lines_.size(); ++at) {
      const std::string& normalized = lines_[at].normalized;
      if (normalized.empty() || normalized == heading) continue;
      if (!is_open || normalized.starts_with("tuner ")) all.push_back({at, at});
      all.back().end = at + 1;
      is_open = normalized != "end";
    }
    return all;
  }

  std::string error_at(std::size_t at, TextParts why) const {
    return text({"line ", at + 1, ", ", quote(truncated(lines_[at].normalized, max_shown_bytes)), ", ", text(why)});
  }

  /// Empty if the lines of the block begin with the keywords of an entry, in the right order.
  std::string syntax_error_in(const Block& block) const {
    constexpr std::string_view keywords[] = {"tuner", "candidates", "compare", "device", "arguments"};
    std::size_t count = 0;
    for (std::size_t at = block.begin; at < block.end; ++at) {
      const std::string_view normalized = lines_[at].normalized, word = normalized.substr(0, normalized.find(' '));
      if (normalized.empty()) continue;
      if (count < std::size(keywords) && word != keywords[count])
        return error_at(at, {"should begin with ", quote(keywords[count]), ", or as a comment with #"});
      if (count++ >= std::size(keywords) && word != "ran" && word != "skipped" && normalized != "end")
        return error_at(at, {R"(should be "end", or begin with "ran", "skipped" or #)"});
    }
    return lines_[block.end - 1].normalized == "end" ? "" : error_at(block.end - 1, {R"(should be followed by "end")"});
  }

  bool has_key(const Block& block, const std::vector<ChoiceLine>& key) const {
    std::size_t matched = 0;
    for (std::size_t at = block.begin; at < block.end && matched < key.size(); ++at) {
      if (!lines_[at].normalized.empty() && lines_[at].normalized != key[matched++].normalized) return false;
    }
    return matched == key.size();
  }

  Lookup parse_ranking(const Block& entry, const std::vector<std::string>& names) const {
    Ranking ranking;
    for (std::size_t at = entry.begin; at < entry.end; ++at) {
      const std::string& normalized = lines_[at].normalized;
      if (normalized != "ran" && !normalized.starts_with("ran ")) continue;
      const auto is_named = [&](const std::string& name) { return normalized.starts_with("ran " + quote(name)); };
      Timing timing{static_cast<std::size_t>(std::ranges::find_if(names, is_named) - names.begin()), 0};
      if (timing.candidate == names.size()) return {{}, error_at(at, {"should name a candidate, in quotes"})};
      if (std::ranges::count(ranking, timing.candidate, &Timing::candidate) != 0)
        return {{}, error_at(at, {"ranks a candidate for the second time"})};
      const std::string time = normalized.substr(("ran " + quote(names[timing.candidate])).size());
      if (!time.empty()) std::from_chars(time.data() + 1, time.data() + time.size(), timing.nanoseconds);
      if (!time.empty() && time != text({" ", timing.nanoseconds, " ns"}))
        return {{}, error_at(at, {R"(should end with a time such as "1000 ns", or with the name)"})};
      ranking.push_back(timing);
    }
    return {ranking, {}};
  }

  Found search(const std::string& key, const std::vector<std::string>& names) const {
    const std::vector<ChoiceLine> wanted = lines_of(key);
    std::string own_problem, other_problem;
    for (const Block& block : blocks()) {
      const bool is_own = has_key(block, wanted);
      Lookup read{{}, syntax_error_in(block)};
      if (is_own && read.problem.empty()) read = parse_ranking(block, names);
      if (is_own && read.problem.empty()) return {{read.ranking, own_problem}, block};
      std::string& first_problem = is_own ? own_problem : other_problem;
      if (first_problem.empty()) first_problem = read.problem;
    }
    return {{{}, own_problem.empty() ? other_problem : own_problem}, {}};
  }

  void insert(std::size_t at, std::string_view more) {
    for (ChoiceLine& line : lines_of(more)) {
      line.raw.replace(line.raw.size() - 1, 1, newline_);
      lines_.insert(lines_.begin() + static_cast<std::ptrdiff_t>(at++), std::move(line));
    }
  }

  /// Empties a line but for its comment, so that the indices of the other lines stay valid.
  static void remove(ChoiceLine& line) { line = ChoiceLine(line.has_comment() ? line.raw.substr(line.comment) : ""); }

  std::vector<ChoiceLine> lines_;
  const char* newline_ = "\n";
};

}  // namespace cube::detail::tuning
