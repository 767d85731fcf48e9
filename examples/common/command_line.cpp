#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <kiln/kiln.hpp>
#include <stdexcept>
#include <utility>

namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& expected, const std::string& value) {
  throw std::invalid_argument(name + ": expected " + expected + ", got '" + value + "'");
}

/// CLI11's own conversion would read 010 as octal, an empty value as 0, and "nan" as within any range.
template <class Number>
Number to_number(const std::string& name, const std::string& value, Number least, const std::string& kind) {
  const char* const end = value.data() + value.size();
  Number number{};
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (stop != end || error != std::errc() || !std::isfinite(number) || number < least)
    refuse(name, kind + " of " + std::to_string(static_cast<int>(least)) + " or more", value);
  return number;
}

void parse_or_show_help(CLI::App& app, const std::vector<std::string>& given) try {
  std::vector<std::string> words;
  for (const std::string& word : given) {
    // After "--name=", CLI11 would take the next word in place of the empty value.
    const bool has_empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
    words.push_back(has_empty_value ? word.substr(0, word.size() - 1) : word);
    if (has_empty_value) words.emplace_back();
  }
  // CLI11 takes the words from the back.
  std::ranges::reverse(words);
  app.parse(words);
} catch (const CLI::CallForHelp& request) {
  std::exit(app.exit(request));
} catch (const CLI::ParseError& error) {
  throw std::invalid_argument(std::string(error.what()) + "; see --help");
}

int status_of(const std::function<void()>& work) try {
  work();
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return EXIT_FAILURE;
}

}  // namespace

struct CommandLine::Parser {
  Parser(const std::string& program, const std::string& description, std::vector<std::string> given)
      : app(description, program), words(std::move(given)) {}

  void add(const std::string& name, const std::string& type, const std::string& initial,
           const std::string& help, const std::function<void(const std::string&)>& store) {
    const CLI::callback_t take = [this, name, store](const CLI::results_t& values) {
      const std::string& value = values.back();
      // CLI11 would take the next option as the value that was left out.
      if (value.starts_with("--") && std::ranges::count(words, value) > 0)
        throw std::invalid_argument(name + " needs a value");
      store(value);
      return true;
    };
    CLI::Option* const option = app.add_option(name, take, help)->type_name(type);
    if (name.starts_with("--")) {
      option->default_str(initial)->take_last();
    } else {
      option->required();
    }
  }

  void add_choice(const std::string& name, const std::vector<std::string>& choices,
                  const std::string& initial, const std::string& help,
                  const std::function<void(const std::string&)>& store) {
    std::string listed;
    for (const std::string& choice : choices) listed += (listed.empty() ? "" : "|") + choice;
    add(name, listed, initial, help, [=](const std::string& value) {
      if (std::ranges::count(choices, value) == 0) refuse(name, listed, value);
      store(value);
    });
  }

  CLI::App app;
  std::vector<std::string> words;
  std::string device;
};

CommandLine::CommandLine(const std::string& program, const std::string& description,
                         std::vector<std::string> words)
    : parser_(std::make_unique<Parser>(program, description, std::move(words))) {}

CommandLine::~CommandLine() = default;

void CommandLine::text(const std::string& name, std::string& target, const std::string& help) {
  parser_->add(name, "TEXT", target, help, [&target](const std::string& value) { target = value; });
}

void CommandLine::count(const std::string& name, std::int64_t& target, const std::string& help, int least) {
  parser_->add(name, "N", std::to_string(target), help, [&target, name, least](const std::string& value) {
    target = to_number(name, value, least, "a whole number");
  });
}

void CommandLine::counts(const std::string& name, std::vector<std::int64_t>& target,
                         const std::string& help) {
  const CLI::callback_t take = [&target, name](const CLI::results_t& values) {
    for (const std::string& value : values) target.push_back(to_number(name, value, 1, "a whole number"));
    return true;
  };
  parser_->app.add_option(name, take, help)->type_name("N")->expected(1, -1)->allow_extra_args();
}

void CommandLine::real(const std::string& name, double& target, const std::string& help) {
  char initial[32];
  std::snprintf(initial, sizeof initial, "%g", target);
  parser_->add(name, "X", initial, help, [&target, name](const std::string& value) {
    target = to_number(name, value, 0.0, "a number");
  });
}

void CommandLine::real(const std::string& name, std::string& target, const std::string& help) {
  parser_->add(name, "X", target, help, [&target, name](const std::string& value) {
    to_number(name, value, 0.0, "a number");
    target = value;
  });
}

void CommandLine::choice(const std::string& name, std::string& target,
                         const std::vector<std::string>& choices, const std::string& help) {
  parser_->add_choice(name, choices, target, help, [&target](const std::string& value) { target = value; });
}

void CommandLine::flag(const std::string& name, bool& target, const std::string& help) {
  parser_->app.add_flag_callback(name, [&target] { target = true; }, help)->disable_flag_override();
}

void CommandLine::capture(bool& target) {
  parser_->add_choice("--capture", {"on", "off"}, target ? "on" : "off",
                      "Record the step once and replay it, which is faster on a GPU",
                      [&target](const std::string& value) { target = value == "on"; });
}

void CommandLine::precision(std::optional<kiln::DType>& target) {
  parser_->add_choice("--precision", {"f32", "bf16", "f16"}, "f32", "The dtype to autocast to",
                      [&target](const std::string& value) {
                        if (value != "f32") target = value == "f16" ? kiln::DType::f16 : kiln::DType::bf16;
                      });
}

void CommandLine::device() {
  text("--device", parser_->device,
       "auto, cpu, cuda[:N] or vulkan[:N] (default: KILN_DEVICE, else the best one present)");
}

void CommandLine::parse() {
  parse_or_show_help(parser_->app, parser_->words);
  if (!parser_->device.empty()) kiln::set_default_device(kiln::Device(parser_->device));
}

int run_program(int argc, char** argv, const Command& program) {
  return status_of([&] {
    CommandLine line(program.name, program.description, {argv + 1, argv + argc});
    program.run(line);
  });
}

int run_subcommand(int argc, char** argv, const char* program, const char* description,
                   const std::vector<Command>& subcommands) {
  return status_of([&] {
    CLI::App app(description, program);
    app.require_subcommand(1)->footer("SUBCOMMAND --help lists the arguments of each.");
    for (const Command& command : subcommands) app.add_subcommand(command.name, command.description);
    // Only the first word is parsed here, since a subcommand declares its arguments when it runs.
    parse_or_show_help(app, {argv + 1, argv + std::min(argc, 2)});
    for (const Command& command : subcommands) {
      if (!app.got_subcommand(command.name)) continue;
      CommandLine line(std::string(program) + " " + command.name, command.description,
                       {argv + 2, argv + argc});
      command.run(line);
    }
  });
}
