// BDH: trains on a text file, and generates text in constant memory.
#include <cstdio>
#include <filesystem>
#include <kiln/data.hpp>
#include <kiln/io.hpp>
#include <kiln/train.hpp>

#include "../common/command_line.hpp"
#include "../common/files.hpp"
#include "reader.hpp"
#include "settings.hpp"

namespace {

using namespace kiln;
using bdh::Model;
using bdh::Phase;
using bdh::Settings;
using std::filesystem::path;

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

void train(CommandLine& line) {
  std::string settings_file;
  std::string text_file;
  std::string folder;
  bool captures = false;
  line.text("SETTINGS", settings_file, "A TOML file, such as examples/bdh/bdh.toml");
  line.text("TEXT", text_file, "A text file, of which the last tenth validates");
  line.text("OUT", folder, "The folder for the model");
  line.capture(captures);
  line.device();
  line.parse();

  const std::string text = read_text(settings_file);
  const Settings settings = Settings::parse(text, settings_file);
  const bdh::Training& t = settings.training;
  const path out = folder;
  require_own_folder(out, settings.model);
  Model model = make_model(settings, Phase::training);

  const Tensor<> tokens = load_text(text_file);
  const std::int64_t split = tokens.size(0) * 9 / 10;
  if (tokens.size(0) - split <= t.context || split - t.context < t.batch) {
    throw Error(text_file + ": " + std::to_string(tokens.size(0)) + " bytes are too few for a context of " +
                std::to_string(t.context) + " and a batch of " + std::to_string(t.batch));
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
           .capture = captures,
           .folder = out,
           .stream = stdout});
  io::save_safetensors(out / weights_name, nn::state_dict(model));
  replace_file(out / settings_name, text);
  std::printf("%s %s after %lld steps\n",
              result.end == FitResult::End::interrupted ? "interrupted; saved" : "saved", out.c_str(),
              static_cast<long long>(result.steps));
}

void generate(CommandLine& line) {
  std::string folder;
  std::string prompt;
  std::string settings_file;
  std::int64_t count = 500;
  std::int64_t seed = 0;
  SampleOptions sampling{.top_k = 40};
  line.text("MODEL", folder, "The model's folder");
  line.text("--prompt", prompt, "The text to continue");
  line.count("--tokens", count, "The number of bytes to generate");
  line.real("--temperature", sampling.temperature, "With 0 it takes the likeliest byte each time");
  line.count("--top-k", sampling.top_k, "It draws from so many of the likeliest bytes");
  line.count("--seed", seed, "The seed of the draws", 0);
  line.text("--settings", settings_file, "A file that stands in for the folder's bdh.toml");
  line.device();
  line.parse();

  Model model =
      make_model(load_settings(settings_file.empty() ? path(folder) / settings_name : path(settings_file)),
                 Phase::inference);
  nn::load_state_dict(model, io::load_safetensors(path(folder) / weights_name));
  nn::eval(model);
  manual_seed(seed);

  std::vector<std::int64_t> unread;
  for (const char byte : prompt.empty() ? "\n" : prompt) unread.push_back(static_cast<unsigned char>(byte));
  std::fputs(prompt.c_str(), stdout);
  bdh::Reader reader(model);
  const InterruptGuard interrupt;
  for (std::int64_t done = 0; done < count && std::fflush(stdout) == 0 && !InterruptGuard::is_raised();
       ++done) {
    unread = {sample_logits(reader.read(tensor(unread)), sampling).item<std::int64_t>()};
    std::putchar(static_cast<int>(unread[0]));
  }
  std::putchar('\n');
  std::fflush(stdout);
  std::fprintf(stderr, "at most %.1f MB of tensors\n",
               static_cast<double>(stats(default_device()).peak_bytes_in_use) / 1e6);
}

}  // namespace

int main(int argc, char** argv) {
  return run_subcommand(
      argc, argv, "bdh", "Trains the BDH language model on bytes, and generates text with it.",
      {{"train", "Trains a model. Ctrl-C saves, and the same command goes on from there.", train},
       {"generate", "Continues a prompt.", generate}});
}
