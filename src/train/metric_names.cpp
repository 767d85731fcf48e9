#include "train/metric_names.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "core/fail.hpp"
#include "train/history_text.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view better_if_smaller[] = {
    "bpb",     "bpc",        "ce",  "cer",      "cost", "distance", "divergence", "entropy", "err",  "error",
    "errors",  "fid",        "kl",  "l1",       "l2",   "loss",     "mae",        "mape",    "mse",  "nll",
    "penalty", "perplexity", "ppl", "residual", "rmse", "wer",      "bce",        "huber",   "wrong"};
constexpr std::string_view better_if_larger[] = {"acc",     "accuracy", "ap",    "auc",       "auroc", "bleu",
                                                 "correct", "dice",     "f1",    "hits",      "iou",   "map",
                                                 "miou",    "mrr",      "ndcg",  "precision", "psnr",  "r2",
                                                 "recall",  "reward",   "right", "rouge",     "ssim",  "top"};

/// Splits the name into lower-case runs of letters and digits.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char c : name) {
    if (c >= 'A' && c <= 'Z') {
      words.back() += static_cast<char>(c - 'A' + 'a');
    } else if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  return words;
}

/// Whether larger is better, if the name is a common one. "dice_loss" counts as "loss", and "top5" as "top".
std::optional<bool> direction_of(std::string_view name) {
  const auto has_one_of = [&](const auto& known) {
    return std::ranges::any_of(words_of(name), [&](std::string_view word) {
      const std::string_view stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
      return std::ranges::count(known, word) + std::ranges::count(known, stem) > 0;
    });
  };
  if (has_one_of(better_if_smaller)) return false;
  if (has_one_of(better_if_larger)) return true;
  return std::nullopt;
}

}  // namespace

void check_metric_names(const std::vector<std::string>& names, const FitOptions& options,
                        bool has_validation) {
  if (names.empty()) fail("fit: the function returned no loss");
  for (const std::string& name : names) {
    if (name.empty() || name != as_utf8(name))
      fail("fit: expected UTF-8 text as a metric's name, got '{}'", as_utf8(name));
    if (name == step_key || name == lr_key || name == skipped_key)
      fail("fit: the history has a column '{}' of its own; give the metric another name", name);
    if (std::ranges::count(names, name) > 1) fail("fit: two metrics are called '{}'; rename one", name);
    if (has_validation && std::ranges::count(names, validation_prefix + name) > 0)
      fail("fit: '{0}{1}' is the column for the validation of '{1}'; give the metric another name",
           validation_prefix, name);
  }

  const std::string& monitor = options.monitor;
  if (monitor.empty()) return;
  if (std::ranges::count(names, monitor) == 0)
    fail("fit: cannot monitor '{}': the metrics are {}", monitor, names);
  const bool decides = options.patience || !options.folder.empty();
  if (decides && !options.maximize.has_value() && monitor != names[0] && !direction_of(monitor).has_value())
    fail("fit: cannot tell whether a larger '{}' is better; set .maximize to true or false", monitor);
}

bool maximizes(const FitOptions& options) {
  return options.maximize.value_or(direction_of(options.monitor).value_or(false));
}

}  // namespace kiln::detail
