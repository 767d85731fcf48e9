// Whose run a folder holds, and what survives in it.
#include <cmath>
#include <random>

#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"
#include "train/task.hpp"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using T = Tensor<>;

class RunFolders : public testing::Test {
 protected:
  std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> files;
    for (const fs::path& path : folder.files()) files[path.filename()] = read_file(path);
    return files;
  }
  fs::path at(const std::string& name) const { return folder.path() / name; }

  /// `options` after a change.
  FitOptions with(const std::function<void(FitOptions&)>& change) const {
    FitOptions changed = options;
    change(changed);
    return changed;
  }
  FitOptions stopping_after(int steps) const {
    return with([&](FitOptions& o) { o.should_stop = stop_after(steps); });
  }

  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
  FitOptions options{.epochs = 3, .schedule = optim::schedule::one_cycle(15), .folder = folder.path()};
};

TEST_F(RunFolders, DoNotSilentlyReplaceTheBestWeightsByTheLast) {
  // The loss falls, so its largest value is the first round's.
  options = {.epochs = 2, .monitor = "loss", .maximize = true, .folder = folder.path()};
  Task task;
  task.fit(options);
  options.epochs = 3;
  nn::load_state_dict(task.model, io::load_safetensors(at("best.safetensors")));
  EXPECT_ERROR("the model has been given the run's best weights", task.fit(options));
  EXPECT_EQ(Task().fit(options).resumed_steps, 10);
}

TEST_F(RunFolders, RefuseAnotherRunAndKeepTheirOwn) {
  Task().fit(stopping_after(7));
  const auto before = contents();

  EXPECT_ERROR("another run: its lr of group 0 is 0.05, not 0.01", Task().fit(options, 0.01));
  EXPECT_ERROR("its batch_size is 8, not 4", Task(0.1, 4).fit(options));
  EXPECT_ERROR("its accumulation", Task().fit(with([](FitOptions& o) { o.accumulation = 2; })));
  EXPECT_ERROR("its max_grad_norm", Task().fit(with([](FitOptions& o) { o.max_grad_norm = 1; })));
  EXPECT_ERROR("its schedule's factor",
               Task().fit(with([](FitOptions& o) { o.schedule = optim::schedule::cosine(15); })));
  EXPECT_ERROR("its monitor", Task().fit(with([](FitOptions& o) { o.monitor = "loss"; })));
  EXPECT_ERROR("its config", Task().fit(with([](FitOptions& o) { o.config = "smoothing 0.1"; })));
  const auto fit_changed = [&](const std::function<void(Task&)>& change) {
    Task task;
    change(task);
    task.fit(options);
  };
  const auto other_data = [](std::int64_t count, double nudge, int label) {
    const T x = Task::points(count);
    const T y = argmax(x, 1);
    return Task::Loader(
        TensorDataset(x + (arange(count) == 9).unsqueeze(1) * nudge, y + (arange(count) == 9) * label),
        {.batch_size = 8, .shuffle = true});
  };
  EXPECT_ERROR("its training data differ",
               fit_changed([&](Task& t) { t.training = other_data(40, 0.01, 0); }));
  EXPECT_ERROR("its training data differ", fit_changed([&](Task& t) { t.training = other_data(40, 0, 1); }));
  EXPECT_ERROR("its validation data differ",
               fit_changed([&](Task& t) { t.validation = other_data(11, 1, 0); }));
  EXPECT_ERROR("its list of parameters", fit_changed([](Task& t) { t.model = {nn::Linear<>(2, 2)}; }));
  EXPECT_ERROR("frozen", fit_changed([](Task& t) { nn::freeze(t.model.at<nn::Linear<>>(0)); }));
  Task task;
  optim::Adam decaying(nn::parameters(task.model), {.lr = 0.05, .weight_decay = 0.5});
  const T first = task.weight();
  EXPECT_ERROR("its weight_decay of group 0", task.fit(decaying, options));
  EXPECT_TRUE(agrees(task.weight(), first));
  EXPECT_EQ(decaying.lr(), 0.05);
  EXPECT_EQ(contents(), before);

  // Another device computes the data with other last bits.
  fit_changed([&](Task& t) { t.training = other_data(40, 2e-7, 0); });
  EXPECT_ERROR("it has ended, and it started from other weights", Task(0.1, 8, 3).fit(options));
  EXPECT_ERROR("its autocast", Task().fit(with([](FitOptions& o) { o.autocast = DType::bf16; })));
}

TEST_F(RunFolders, LetTheirOwnRunGoOn) {
  Task().fit(stopping_after(7));
  {
    const DeviceGuard unfused(Device("cpu-nofusion"));
    // As a program does that seeds from the clock.
    const FitResult result = Task(0.1, 8, 99).fit(with([](FitOptions& o) { o.capture = true; }));
    EXPECT_EQ(result.resumed_steps, 7);
    EXPECT_EQ(result.steps, 15);
  }
  const auto finished = contents();
  EXPECT_EQ(finished.size(), 4);
  EXPECT_EQ(Task().fit(options).resumed_steps, 15);
  EXPECT_EQ(contents(), finished);

  options.epochs = 5;
  options.schedule = optim::schedule::one_cycle(25);
  EXPECT_EQ(Task().fit(options).history.size(), 5);
}

TEST_F(RunFolders, FollowAProgramThroughItsStages) {
  const auto program = [&](int stop) {
    Task task;
    optim::Adam optimizer(nn::parameters(task.model), {.lr = 0.5});
    task.fit(optimizer, {.epochs = 1, .folder = folder.path()});
    optimizer.set_lr(optimizer.lr() / 4);
    return task.fit(optimizer, {.epochs = 3, .folder = folder.path(), .should_stop = stop_after(stop)});
  };
  EXPECT_EQ(program(7).steps, 12);
  for (const std::int64_t resumed : {12, 15}) {
    const FitResult result = program(-1);
    EXPECT_EQ(result.resumed_steps, resumed);
    EXPECT_EQ(result.history.at(0).values.at("lr"), 0.5);
    EXPECT_EQ(result.history.at(2).values.at("lr"), 0.125);
  }
}

TEST_F(RunFolders, TakeADatasetWithItsOwnRandomNumbers) {
  struct Jittered {
    float label;
    std::int64_t size() const { return 4; }
    std::pair<T, T> get(std::int64_t /*index*/) const {
      return {tensor(static_cast<float>(std::random_device()() % 1000)), tensor(label)};
    }
  };
  const auto run = [&](float label, std::int64_t epochs) {
    nn::Parameter<> w(zeros({1}));
    optim::Sgd optimizer(nn::parameters(w), {.lr = 1e-7});
    DataLoader loader(Jittered{label});
    const auto loss = [&](const T& x, const T& y) { return mse_loss(w.value() * x, y); };
    return fit(w, optimizer, loader, loss, {.epochs = epochs, .folder = folder.path(), .stream = nullptr});
  };
  run(1, 1);
  EXPECT_EQ(run(1, 2).resumed_steps, 4);
  EXPECT_ERROR("its training data differ", run(2, 3));
}

TEST_F(RunFolders, NeverReplaceWhatTheRunDidNotWrite) {
  for (const char* const name : {"best.safetensors", "log.csv", "loss.svg"}) {
    write_file(at(name), "mine");
    EXPECT_ERROR("this run did not write the file", Task().fit(options)) << name;
    EXPECT_EQ(contents(), (std::map<std::string, std::string>{{name, "mine"}}));
    remove(at(name));
  }
  Task task;
  io::save_checkpoint(at("checkpoint.safetensors"), task.model);
  EXPECT_ERROR("not written by fit", task.fit(options));
  remove(at("checkpoint.safetensors"));

  task.fit(stopping_after(7));
  write_file(at("log.csv"), read_file(at("log.csv")) + "my remark\n");
  EXPECT_ERROR("log.csv': this run did not write", Task().fit(options));
  remove(at("log.csv"));
  permissions(at("best.safetensors"), fs::perms::owner_read);
  EXPECT_ERROR("best.safetensors': the file is read-only", Task().fit(options));
  remove(at("checkpoint.safetensors"));
  EXPECT_ERROR("best.safetensors': this run did not write", Task().fit(options));
}

TEST_F(RunFolders, ServeOneRunAtATime) {
  std::optional<std::string> error;
  const auto start_another = [&] {
    error = error_from([&] { Task().fit(options); });
    return true;
  };
  Task().fit(with([&](FitOptions& o) { o.should_stop = start_another; }));
  EXPECT_TRUE(mentions(error, "another run is using the folder"));
  EXPECT_EQ(Task().fit(options).resumed_steps, 1);
}

TEST_F(RunFolders, GetTheReportsThatAKillLeftUnwritten) {
  Task().fit(stopping_after(10));
  const auto earlier = contents();
  Task().fit(options);
  const auto whole = contents();
  ASSERT_NE(earlier.at("best.safetensors"), whole.at("best.safetensors"));
  for (const char* const name : {"best.safetensors", "log.csv", "loss.svg"})
    write_file(at(name), earlier.at(name));
  write_file(at(".kiln-fit.lock"), "");
  Task().fit(options);
  EXPECT_EQ(contents(), whole);
}

TEST_F(RunFolders, KeepARoundWhoseValidationFails) {
  Task straight;
  const History want = straight.fit(with([](FitOptions& o) { o.folder.clear(); })).history;

  Task broken;
  broken.validation = Task::Loader(TensorDataset(Task::points(11), full({11}, 7)), {.batch_size = 8});
  EXPECT_ERROR("index 7", broken.fit(options));
  Task repaired;
  const FitResult result = repaired.fit(options);
  EXPECT_EQ(result.resumed_steps, 5);
  EXPECT_TRUE(agrees(repaired.weight(), straight.weight(), 1e-6));
  ASSERT_EQ(result.history.size(), 3);
  for (const auto& [name, value] : want[0].values)
    EXPECT_NEAR(result.history[0].values.at(name), value, 1e-6) << name;
}

TEST_F(RunFolders, KeepTheLastGoodCheckpointOfARunThatDiverges) {
  Task().fit(stopping_after(5));
  const auto good = contents();
  Task task;
  task.change = [](Metrics<>& metrics) { metrics[0].second = metrics[0].second * NAN; };
  EXPECT_ERROR("the loss was not finite in 5 of the round's 5 steps", task.fit(options));
  // The loss stays finite, but its gradient does not.
  task.change = [](Metrics<>& metrics) { metrics[0].second = sqrt(metrics[0].second * 0); };
  EXPECT_ERROR("'0.bias' is no longer finite", task.fit(stopping_after(1)));
  EXPECT_EQ(contents(), good);
}

// fixtures/run-1 is what Kiln 0.1.0 left of this run after 7 steps, and the figures are those of its unbroken
// run.
TEST_F(RunFolders, OfVersionOneResumeWhole) {
  copy(fixture("run-1"), folder.path());
  EXPECT_ERROR("its lr of group 0 is 0.05, not 0.5", Task().fit(options, 0.5));
  Task task(0.1, 8, 77);
  const FitResult result = task.fit(options);
  EXPECT_EQ(result.resumed_steps, 7);
  std::vector<double> losses;
  for (const Record& record : result.history)
    losses.insert(losses.end(), {record.values.at("loss"), record.values.at("val_loss")});
  EXPECT_TRUE(is_near({{6}, losses},
                      {{6}, {0.641213608, 0.375604196, 0.336500168, 0.197478294, 0.225394702, 0.180129225}},
                      1e-5));
  EXPECT_TRUE(agrees(task.weight()[0], tensor({-0.37723738F, 0.313243359F}), 1e-5));
  EXPECT_TRUE(mentions(read_file(at("log.csv")), "\n15,"));
  EXPECT_ERROR("its batch_size", Task(0.1, 4).fit(options));
}

}  // namespace
}  // namespace kiln::test
