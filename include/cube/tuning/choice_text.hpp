// Reads and edits the text of autotune.txt, which docs/autotune.md describes. Every later release must read format 1.
//
// People edit the file too. So each line is kept as it was written, and is understood through a plain copy.
#pragma once

#include <algorithm>
#include <charconv>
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

/// The candidates that have run for some key, the one to try first in front.
using Ranking = std::vector<Timing>;

struct ChoiceLine {
  explicit ChoiceLine(std::string written) : raw(std::move(written)) {
    bool is_quoted = false, follows_space = false;
    for (std::string_view rest = raw; !rest.empty() && !has_comment();) {
      std::size_t taken = 1;
      if (is_quoted) {
        taken = rest.starts_with("\\\"") || rest.starts_with("\\\\") ? 2 : 1;
        is_quoted = rest[0] != '"';
        plain += rest.substr(0, taken);
      } else if (rest[0] == '#' || rest.starts_with("//")) {
        comment = raw.size() - rest.size();
      } else if (const std::size_t space = space_at(rest); space != 0) {
        taken = space;
        follows_space = !plain.empty();
      } else {
        if (follows_space) plain += ' ';
        follows_space = false;
        is_quoted = rest[0] == '"';
        plain += lower_case(rest[0]);
      }
      rest.remove_prefix(taken);
    }
  }

  bool has_comment() const { return comment != std::string::npos; }

  std::string raw;    ///< with its line ending
  std::string plain;  ///< without the comment, and outside quotes in lower case and with single spaces
  std::size_t comment = std::string::npos;  ///< where that begins

 private:
  /// The bytes of the white space at the front. A byte order mark counts, since joined files have one in the middle.
  static std::size_t space_at(std::string_view rest) {
    for (const std::string_view unseen : {"\xEF\xBB\xBF", "\xC2\xA0"}) {
      if (rest.starts_with(unseen)) return unseen.size();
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

  /// Empty, or why nothing in the text may be used or changed.
  std::string obstacle() const {
    bool has_heading = false, has_words = false;
    for (const ChoiceLine& line : lines_) {
      if (line.plain.starts_with("cube autotune ") && line.plain != heading) {
        return text({"it has format ", line.plain.substr(heading.size() - 1, max_shown_bytes),
                     ", and this release of cube knows only 1"});
      }
      has_heading |= line.plain == heading;
      has_words |= !line.plain.empty();
    }
    if (has_heading || !has_words) return {};
    if (contents().find('\0') != std::string::npos) return "it is UTF-16, or no text at all. Save it as UTF-8";
    return text({"it lacks the line ", quote(heading), ". Put that at its top, or delete the file"});
  }

  struct Lookup {
    Ranking ranking;      ///< of the first sound entry for the key
    std::string trouble;  ///< Empty, or what could not be read and may have been meant for the key.
  };

  Lookup find(const std::string& key, const std::vector<std::string>& names) const { return search(key, names).lookup; }

  /// Adds to the entry for `key` what it lacks, or makes one. `reasons` has a text for each skipped candidate.
  void merge(const std::string& key, const std::vector<std::string>& names, const Ranking& ranking,
             const std::vector<std::string>& reasons) {
    if (!lines_.empty() && !lines_.back().raw.ends_with('\n') && !lines_.back().raw.ends_with('\r'))
      lines_.back().raw += newline_;
    if (std::ranges::count(lines_, heading, &ChoiceLine::plain) == 0) insert(lines_.size(), text({heading, "\n"}));
    std::optional<Block> entry = search(key, names).entry;
    if (!entry) {
      const std::size_t begin = lines_.size() + 1;
      insert(lines_.size(), text({"\n", key, "end\n"}));
      entry = Block{begin, lines_.size()};
    }

    std::size_t end = entry->end - 1;
    const auto line_with = [&](const std::string& start) {
      std::size_t at = entry->begin;
      while (at < end && !lines_[at].plain.starts_with(start)) ++at;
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
        insert(end++, text({"skipped ", name, " ", quote(start_of(reasons[i], max_reason_bytes)), "\n"}));
    }
  }

  /// Removes entries from the top. It leaves the one for `key`, those with a comment, and what it cannot read.
  void shrink(u64 wanted_bytes, const std::string& key) {
    u64 bytes = contents().size();
    const std::vector<ChoiceLine> kept_key = lines_of(key);
    for (const Block& block : blocks()) {
      if (bytes <= wanted_bytes) break;
      const std::size_t first = block.begin - (block.begin != 0 && lines_[block.begin - 1].plain.empty() ? 1 : 0);
      bool stays = !flaw_in(block).empty() || has_key(block, kept_key);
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

  /// The lines of an entry, or of what stands between two.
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

  /// It does not cut a character of UTF-8, which would make an editor guess another encoding.
  static std::string_view start_of(std::string_view all, std::size_t bytes) {
    while (bytes > 0 && bytes < all.size() && (all[bytes] & 0xc0) == 0x80) --bytes;
    return all.substr(0, bytes);
  }

  std::vector<Block> blocks() const {
    std::vector<Block> all;
    bool is_open = false;
    for (std::size_t at = 0; at < lines_.size(); ++at) {
      const std::string& plain = lines_[at].plain;
      if (plain.empty() || plain == heading) continue;
      if (!is_open || plain.starts_with("tuner ")) all.push_back({at, at});
      all.back().end = at + 1;
      is_open = plain != "end";
    }
    return all;
  }

  std::string complaint(std::size_t at, Pieces why) const {
    return text({"line ", at + 1, ", ", quote(start_of(lines_[at].plain, max_shown_bytes)), ", ", text(why)});
  }

  /// Empty if the lines of a block begin with the words of an entry, in their order.
  std::string flaw_in(const Block& block) const {
    constexpr std::string_view key_words[] = {"tuner", "candidates", "compare", "device", "arguments"};
    std::size_t count = 0;
    for (std::size_t at = block.begin; at < block.end; ++at) {
      const std::string_view plain = lines_[at].plain, word = plain.substr(0, plain.find(' '));
      if (plain.empty()) continue;
      if (count < std::size(key_words) && word != key_words[count])
        return complaint(at, {"should begin with ", quote(key_words[count]), ", or as a comment with #"});
      if (count++ >= std::size(key_words) && word != "ran" && word != "skipped" && plain != "end")
        return complaint(at, {R"(should be "end", or begin with "ran", "skipped" or #)"});
    }
    return lines_[block.end - 1].plain == "end" ? "" : complaint(block.end - 1, {R"(should be followed by "end")"});
  }

  bool has_key(const Block& block, const std::vector<ChoiceLine>& key) const {
    std::size_t matched = 0;
    for (std::size_t at = block.begin; at < block.end && matched < key.size(); ++at) {
      if (!lines_[at].plain.empty() && lines_[at].plain != key[matched++].plain) return false;
    }
    return matched == key.size();
  }

  Lookup results_of(const Block& entry, const std::vector<std::string>& names) const {
    Ranking ranking;
    for (std::size_t at = entry.begin; at < entry.end; ++at) {
      const std::string& plain = lines_[at].plain;
      if (plain != "ran" && !plain.starts_with("ran ")) continue;
      const auto is_named = [&](const std::string& name) { return plain.starts_with("ran " + quote(name)); };
      Timing timing{static_cast<std::size_t>(std::ranges::find_if(names, is_named) - names.begin()), 0};
      if (timing.candidate == names.size()) return {{}, complaint(at, {"should name a candidate, in quotes"})};
      if (std::ranges::count(ranking, timing.candidate, &Timing::candidate) != 0)
        return {{}, complaint(at, {"ranks a candidate for the second time"})};
      const std::string time = plain.substr(("ran " + quote(names[timing.candidate])).size());
      if (!time.empty()) std::from_chars(time.data() + 1, time.data() + time.size(), timing.nanoseconds);
      if (!time.empty() && time != text({" ", timing.nanoseconds, " ns"}))
        return {{}, complaint(at, {R"(should end with a time such as "1000 ns", or with the name)"})};
      ranking.push_back(timing);
    }
    return {ranking, {}};
  }

  Found search(const std::string& key, const std::vector<std::string>& names) const {
    const std::vector<ChoiceLine> wanted = lines_of(key);
    std::string own_trouble, other_trouble;
    for (const Block& block : blocks()) {
      const bool is_own = has_key(block, wanted);
      Lookup read{{}, flaw_in(block)};
      if (is_own && read.trouble.empty()) read = results_of(block, names);
      if (is_own && read.trouble.empty()) return {{read.ranking, own_trouble}, block};
      if (std::string& first = is_own ? own_trouble : other_trouble; first.empty()) first = read.trouble;
    }
    return {{{}, own_trouble.empty() ? other_trouble : own_trouble}, {}};
  }

  void insert(std::size_t at, std::string_view more) {
    for (ChoiceLine& line : lines_of(more)) {
      line.raw.replace(line.raw.size() - 1, 1, newline_);
      lines_.insert(lines_.begin() + static_cast<std::ptrdiff_t>(at++), std::move(line));
    }
  }

  /// Its comment stays, and so do the numbers of the other lines.
  static void remove(ChoiceLine& line) { line = ChoiceLine(line.has_comment() ? line.raw.substr(line.comment) : ""); }

  std::vector<ChoiceLine> lines_;
  const char* newline_ = "\n";
};

}  // namespace cube::detail::tuning
