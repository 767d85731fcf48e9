// Kiln's side of compare.py and examples.sh.
#include <kiln/data.hpp>
#include <kiln/io.hpp>

#include "common/command_line.hpp"
#include "common/tokenizer.hpp"
#include "gpt2/generate.hpp"
#include "gpt2/pretrained.hpp"
#include "llama/pretrained.hpp"
#include "resnet/pretrained.hpp"

namespace {

using namespace kiln;

constexpr const char* tasks = R"(The tasks, with their A, B and OUT:
  gpt2 MODEL TOKENS.npy OUT       the logits, and 50 greedy tokens
  resnet MODEL IMAGES.npy OUT     the logits
  preprocess MODEL IMAGE OUT      what the ResNet is given
  tokenize MODEL TEXT OUT
  random ARCHITECTURE SIZE OUT    a ResNet's folder with its initial weights
  llama MODEL - OUT               shards of random weights for the folder's config.json
  copy FILE - OUT                 between safetensors, npy and npz, by the extensions
)";

void convert(const std::filesystem::path& from, const std::filesystem::path& to) {
  const StateDict<> tensors = from.extension() == ".npy"   ? StateDict<>{{"array", io::load_npy(from)}}
                              : from.extension() == ".npz" ? io::load_npz(from)
                                                           : io::load_safetensors(from);
  if (to.extension() == ".npy") return io::save_npy(to, tensors.begin()->second);
  if (to.extension() == ".npz") return io::save_npz(to, tensors, {.compressed = to.stem() == "compressed"});
  io::save_safetensors(to, tensors, {.max_shard_bytes = 256});
}

void run(CommandLine& line) {
  std::string task;
  std::string a;
  std::string b;
  std::string target;
  line.choice("TASK", task, {"gpt2", "resnet", "preprocess", "tokenize", "random", "llama", "copy"},
              "What to do");
  line.text("A", a, "The task's first input");
  line.text("B", b, "The task's second input");
  line.text("OUT", target, "Where the result goes");
  line.device();
  line.parse();

  const std::filesystem::path out = target;
  const NoGrad no_grad;
  if (task == "gpt2") {
    const gpt2::Model model = gpt2::load(a);
    const Tensor<> prompt = io::load_npy(b);
    gpt2::Tokens tokens;
    gpt2::generate(model, prompt.to_vector<std::int64_t>(), 50, {.temperature = 0}, [&](std::int64_t token) {
      tokens.push_back(token);
      return true;
    });
    io::save_npz(out, {{"logits", model.logits(model.features(prompt))}, {"tokens", tensor(tokens)}});
  } else if (task == "resnet") {
    io::save_npy(out, resnet::load(a)(io::load_npy(b)));
  } else if (task == "preprocess") {
    io::save_npy(out, resnet::Config::load(a).preprocessing.for_evaluation(load_image(b)));
  } else if (task == "tokenize") {
    io::save_npy(out, tensor(Tokenizer(a).encode(read_text(b))));
  } else if (task == "random") {
    resnet::Config{a, {"only"}, {.size = std::stoi(b)}}.save(out);
    io::save_safetensors(out / "model.safetensors",
                         nn::state_dict(resnet::Model(resnet::Architecture::named(a), 1)));
  } else if (task == "llama") {
    StateDict<> weights;
    for (const auto& [name, weight] : nn::state_dict(llama::with_random_weights(llama::read_config(a), 32)))
      weights[name.starts_with("lm_head") ? name : "model." + name] = weight;
    io::save_safetensors(out, weights, {.max_shard_bytes = 1 << 19});
  } else {
    convert(a, out);
  }
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, {"kiln_oracle", tasks, run}); }
