// BDH: trains on a text file, and generates text in constant memory.
#include <cstdio>
#include <filesystem>
#include <kiln/data.hpp>
#include <kiln/io.hpp>
#include <kiln/train.hpp>

#include "../common/files.hpp"
#include "../common/flags.hpp"
#include "../common/sampling.hpp"
#include "reader.hpp"
#include "settings.hpp"

namespace {

using namespace kiln;
using bdh::Model;
using bdh::Phase;
using bdh::Settings;
using std::filesystem::path;

constexpr const char* usage = R"(usage: bdh COMMAND ... [--device NAME]
  train SETTINGS TEXT OUT [--capture on]
      Trains the model of a TOML file, such as examples/bdh/bdh.toml, into the folder OUT. The last tenth of
      the text validates. Ctrl-C saves, and the same command goes on from there. --capture replays a recording
      of the step.
  generate MODEL [--prompt TEXT] [--tokens 500] [--temperature 1] [--top-k 40] [--seed 0] [--settings FILE]
      Continues the prompt with the model in a folder. With a temperature of 0 it takes the likeliest byte
      each time. --settings stands in for the folder's bdh.toml.
)";

constexpr const char* settings_name = "bdh.toml";
constexpr const char* weights_name = "model.safetensors";

Settings load_settings(const path& file) { return Settings::parse(read_text(file), file.string()); }

/// It is the device's first use.
Model make_model(const Settings& settings, Phase phase) {
  bdh::configure(default_device(), settings.vulkan);
  const bdh::FusedKernels fused = settings.fused_kernels_for(default_device().name(), phase);
  std::fprintf(stderr, "on %s; recurrence %s, rollout %s\n", default_device().name().c_str(),
               fused.fuses_recurrence() ? "fused" : "looped", fused.fuses_rollout() ? "fused" : "unfused");
  manual_seed(settings.training.seed);
  return Model(settings.model, fused);
}

/// So that a run replaces no model other than its own.
void require_own_folder(const path& out, const bdh::Config& model) {
  const bool has_weights = exists(out / weights_name);
  const bool has_run = exists(out / "checkpoint.safetensors");
  if (!has_weights && !has_run) return;
  if (!has_run || !exists(out / settings_name) || load_settings(out / settings_name).model != model)
    throw Error(out.string() + " holds another model; choose a new folder for the result");
}

void train(const Flags& flags) {
  const std::string text = read_text(flags.text("SETTINGS"));
  const Settings settings = Settings::parse(text, flags.text("SETTINGS"));
  const bdh::Training& t = settings.training;
  const path out = flags.text("OUT");
  require_own_folder(out, settings.model);
  Model model = make_model(settings, Phase::training);

  const Tensor<> tokens = load_text(flags.text("TEXT"));
  const std::int64_t split = tokens.size(0) * 9 / 10;
  if (tokens.size(0) - split <= t.context || split - t.context < t.batch) {
    throw Error(flags.text("TEXT") + ": " + std::to_string(tokens.size(0)) +
                " bytes are too few for a context of " + std::to_string(t.context) + " and a batch of " +
                std::to_string(t.batch));
  }
  DataLoader training(TextDataset(tokens.slice(0, 0, split), t.context, 1),
                      {.batch_size = t.batch,
                       .shuffle = true,
                       .num_workers = 1,
                       .drop_last = true,
                       .seed = static_cast<std::uint64_t>(t.seed)});
  DataLoader validation(TextDataset(tokens.slice(0, split), t.context), {.batch_size = t.batch});
  optim::AdamW optimizer(nn::parameters(model),
                         {.lr = t.lr, .betas = {0.9, 0.99}, .weight_decay = t.weight_decay});

  const InterruptGuard interrupt;
  if (!exists(out / "checkpoint.safetensors")) replace_file(out / settings_name, text);
  const std::int64_t warmup = t.steps / 20;
  const FitResult result =
      fit(model, optimizer, training, validation,
          [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); },
          {.steps = t.steps,
           .validate_every = t.validate_every,
           .max_grad_norm = 1,
           .schedule = optim::schedule::warmup(warmup, optim::schedule::cosine(t.steps - warmup, 0.1)),
           .autocast = t.autocast,
           .capture = flags.is_on("--capture"),
           .folder = out,
           .stream = stdout});
  io::save_safetensors(out / weights_name, nn::state_dict(model));
  replace_file(out / settings_name, text);
  std::printf("%s %s after %lld steps\n",
              result.end == FitResult::End::interrupted ? "interrupted; saved" : "saved", out.c_str(),
              static_cast<long long>(result.steps));
}

void generate(const Flags& flags) {
  const path folder = flags.text("MODEL");
  const Sampling sampling{flags.real("--temperature"), flags.count("--top-k")};
  const std::int64_t count = flags.count("--tokens");
  Model model = make_model(
      load_settings(flags.has("--settings") ? path(flags.text("--settings")) : folder / settings_name),
      Phase::inference);
  nn::load_state_dict(model, io::load_safetensors(folder / weights_name));
  nn::eval(model);
  manual_seed(flags.count("--seed", 0));

  const std::string prompt = flags.has("--prompt") ? flags.text("--prompt") : "\n";
  std::vector<std::int64_t> unread;
  for (const char byte : prompt) unread.push_back(static_cast<unsigned char>(byte));
  std::fputs(flags.text("--prompt").c_str(), stdout);
  bdh::Reader reader(model);
  const InterruptGuard interrupt;
  for (std::int64_t done = 0; done < count && std::fflush(stdout) == 0 && !InterruptGuard::is_raised();
       ++done) {
    unread = {pick(reader.read(tensor(unread)), sampling)};
    std::putchar(static_cast<int>(unread[0]));
  }
  std::putchar('\n');
  std::fflush(stdout);
  std::fprintf(stderr, "at most %.1f MB of tensors\n",
               static_cast<double>(stats(default_device()).peak_bytes_in_use) / 1e6);
}

void run(const Flags::Words& words) {
  run_command(words, {{"train", train, {"SETTINGS", "TEXT", "OUT"}, {{"--capture", "off"}}},
                      {"generate",
                       generate,
                       {"MODEL"},
                       {{"--prompt", ""},
                        {"--tokens", "500"},
                        {"--temperature", "1"},
                        {"--top-k", "40"},
                        {"--seed", "0"},
                        {"--settings", ""}}}});
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, usage, run); }
