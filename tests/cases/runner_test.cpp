#include "cases/runner.hpp"

#include <cstdlib>
#include <sstream>

#include "cases/arguments.hpp"
#include "data/idx_files.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

constexpr std::string_view right_case =
    R"({"id":"product","op":"matmul","args":{"input":{"dtype":"f32","shape":[1,2],"data":[1,2]},)"
    R"("other":{"dtype":"f32","shape":[2,2],"data":[3,4,5,6]}},)"
    R"("outputs":[{"dtype":"f32","shape":[1,2],"data":[13,16]}],)"
    R"("output_grads":[{"dtype":"f32","shape":[1,2],"data":[1,-2]}],)"
    R"("grads":{"input":{"dtype":"f32","shape":[1,2],"data":[-5,-7]}}})"
    "\n";

std::string altered(std::string_view from, std::string_view to) {
  return std::string(right_case).replace(right_case.find(from), from.size(), to);
}

std::vector<cases::Case> read(const std::string& content, const std::string& name = "some.jsonl") {
  const ScratchFolder folder;
  write_file(folder.path() / name, content);
  return cases::read_cases(folder.path());
}

std::optional<std::string> failure_of(const std::string& content) {
  const DeviceGuard on_cpu(Device("cpu"));
  std::ostringstream log;
  return cases::count_failures(read(content), log) == 0 ? std::nullopt : std::optional(log.str());
}

TEST(CaseRunner, PassesWhatIsWithinTheTolerance) {
  EXPECT_EQ(failure_of(std::string(right_case)), std::nullopt);
  EXPECT_EQ(failure_of(altered("[13,16]", "[13,16.0017]")), std::nullopt);
}

TEST(CaseRunner, CanForceEachCandidateOfADataGradient) {
  const std::vector<cases::Case> cases = read(
      R"({"id":"spread","op":"conv_transpose1d","args":{"input":{"dtype":"f32","shape":[1,1,2],"data":[1,2]},)"
      R"("weight":{"dtype":"f32","shape":[1,1,1],"data":[3]},"stride":2},)"
      R"("outputs":[{"dtype":"f32","shape":[1,1,3],"data":[3,0,6]}]})");
  const DeviceGuard on_cpu(Device("cpu"));
  std::ostringstream log;
  EXPECT_EQ(cases::count_failures(cases, log, /*each_candidate=*/true), 0) << log.str();
  const TuningChoice last = tuning_choices().back();
  EXPECT_EQ(last.winner, last.candidates.back().name);
}

TEST(CaseRunner, NamesEachFailure) {
  EXPECT_TRUE(mentions(failure_of(altered("[13,16]", "[13,16.0018]")),
                       "FAILED product: output 0: element 1 of [1, 2] is 16, not 16.0018"));
  EXPECT_TRUE(mentions(failure_of(altered("[13,16]", R"([13,"nan"])")), "is 16, not nan"));
  EXPECT_TRUE(mentions(failure_of(altered("[13,16]", R"([13,"inf"])")), "is 16, not inf"));
  EXPECT_TRUE(mentions(failure_of(altered("[-5,-7]", "[-5,7]")), "the gradient of 'input': element 1"));
  EXPECT_TRUE(mentions(failure_of(altered(R"([1,2],"data":[13)", R"([2],"data":[13)")),
                       "expected f32 [2], got f32 [1, 2]"));
  EXPECT_TRUE(mentions(failure_of(altered(R"("outputs":[{"dtype":"f32")", R"("outputs":[{"dtype":"i64")")),
                       "expected i64 [1, 2], got f32 [1, 2]"));
  EXPECT_TRUE(mentions(failure_of(altered("matmul", "mutmal")), "unknown op 'mutmal'"));
  EXPECT_TRUE(
      mentions(failure_of(altered(R"("args":{)", R"("args":{"beta":2,)")), "unknown argument 'beta'"));
  EXPECT_TRUE(mentions(failure_of(altered("other", "another")), "the argument 'other' is missing"));
}

TEST(CaseRunner, ReadsPlainAndCompressedFiles) {
  const ScratchFolder folder;
  write_file(folder.path() / "b.jsonl", altered("product", "plain") + "\n" + altered("product", "last"));
  write_file(folder.path() / "a.jsonl.gz", gzip(altered("product", "packed")));
  write_file(folder.path() / "README.md", "Not a case.");
  std::string ids;
  for (const cases::Case& call : cases::read_cases(folder.path())) ids += call.id + " ";
  EXPECT_EQ(ids, "packed plain last ");
}

TEST(CaseRunner, SaysWhereAFileIsBad) {
  const std::string good(right_case);
  EXPECT_ERROR("line 2: ", read(good + "{\"id\":\n"));
  EXPECT_ERROR("some.jsonl", read(good + "[]\n"));
  EXPECT_ERROR("line 1: a tensor of shape [1, 2] needs 2 elements, got 1", read(altered("[13,16]", "[13]")));
  EXPECT_ERROR("unknown dtype 'f31'", read(altered("f32", "f31")));
  EXPECT_ERROR("expected a number, got \"many\"", read(altered("[13,16]", R"([13,"many"])")));
  EXPECT_ERROR("'grads' names 'x'", read(altered(R"("grads":{"input")", R"("grads":{"x")")));
  EXPECT_ERROR("cut.jsonl.gz", read(gzip(good).substr(0, 40), "cut.jsonl.gz"));
  EXPECT_ERROR("holds a case", read(good, "some.json"));
  EXPECT_ERROR("cannot list the folder", cases::read_cases(ScratchFolder().path() / "absent"));
}

TEST(CaseRunner, StridedTensorsHoldTheSameElements) {
  const cases::Elements elements{{{2, 1, 3}, DType::i64}, {}, {1, 2, 3, 4, 5, (std::int64_t{1} << 60) + 1}};
  const DeviceGuard on_cpu(Device("cpu-nofusion"));
  const Tensor<> strided = cases::to_tensor(elements, cases::Storage::strided);
  EXPECT_EQ(strided.shape(), elements.spec.shape);
  EXPECT_EQ(strided.to_vector<std::int64_t>(), elements.integers);
}

// `kiln_cases` runs the cases on the devices that exist outside the tests.
KILN_SUITE_ON(ReferenceCases, (std::vector<std::string>{"general"}));

TEST_P(ReferenceCases, Pass) {
  const char* const folder = std::getenv("KILN_CASES_DIR");
  if (folder == nullptr || *folder != '/') GTEST_SKIP() << "KILN_CASES_DIR is not set to an absolute path";
  std::ostringstream log;
  EXPECT_EQ(cases::count_failures(cases::read_cases(folder), log), 0U) << log.str();
}

}  // namespace
}  // namespace kiln::test
