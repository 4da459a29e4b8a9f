// The entry point of every doctest program. It logs each case, and fails a run or a case that tested nothing.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "support/case_log.hpp"
#include "support/child.hpp"
#include "support/skip.hpp"

namespace testing {
namespace {

bool has_selected_nothing = false;
bool has_empty_case = false;

class CaseListener : public doctest::IReporter {
 public:
  explicit CaseListener(const doctest::ContextOptions&) {}

  void test_case_start(const doctest::TestCaseData& test) override { test_ = &test; }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    const std::optional<Skip> skip = std::exchange(current_skip, std::nullopt);
    const std::string name = std::string(test_->m_file.c_str()) + ": " + test_->m_name;
    log_.add(name, judge(stats, skip.has_value()), skip);
  }

  void test_run_end(const doctest::TestRunStats& stats) override {
    has_selected_nothing = stats.numTestCasesPassingFilters == 0;
  }

  void report_query(const doctest::QueryData&) override {}
  void test_run_start() override {}
  void test_case_reenter(const doctest::TestCaseData&) override {}
  void test_case_exception(const doctest::TestCaseException&) override {}
  void test_case_skipped(const doctest::TestCaseData&) override {}
  void subcase_start(const doctest::SubcaseSignature&) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData&) override {}
  void log_message(const doctest::MessageData&) override {}

 private:
  Verdict judge(const doctest::CurrentTestCaseStats& stats, bool has_skipped) const {
    if (!stats.testCaseSuccess) return Verdict::failed;
    const bool has_asserted = stats.numAssertsCurrentTest != 0;
    if (has_skipped) return has_asserted ? Verdict::partly : Verdict::skipped;
    // The cases marked doctest::skip() run as child processes, and their parents make the assertions.
    if (has_asserted || test_->m_skip) return Verdict::passed;
    std::fprintf(stderr, "%s:%u: ERROR: \"%s\" made no assertion. If it cannot run here, use support/skip.hpp.\n",
                 test_->m_file.c_str(), test_->m_line, test_->m_name);
    has_empty_case = true;
    return Verdict::failed;
  }

  CaseLog log_;
  const doctest::TestCaseData* test_ = nullptr;
};

}  // namespace
}  // namespace testing

int main(int count, char** arguments) {
  doctest::registerReporter<testing::CaseListener>("cases", 0, /*isReporter=*/false);
  const int status = doctest::Context(count, arguments).run();
  if (testing::has_selected_nothing) {
    std::fputs("ERROR: the filters select no test case.\n", stderr);
    return testing::no_case_status;
  }
  return testing::has_empty_case ? EXIT_FAILURE : status;
}
