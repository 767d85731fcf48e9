#pragma once

#include <cstdint>
#include <kiln/core/dtype.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

/// Binds a program's arguments to variables with CLI11, which stays out of this header because it is slow to
/// compile. A name that starts with "--" is an option, whose default is the variable's value. Any other name
/// is a required positional argument. The variables must last until `parse`.
class CommandLine {
 public:
  /// `words` does not include the program's name.
  CommandLine(const std::string& program, const std::string& description, std::vector<std::string> words);
  ~CommandLine();

  void text(const std::string& name, std::string& target, const std::string& help);
  /// Takes a whole number from `least` to 2^31 - 1.
  void count(const std::string& name, std::int64_t& target, const std::string& help, int least = 1);
  /// Takes any number of whole numbers of 1 or more, or none.
  void counts(const std::string& name, std::vector<std::int64_t>& target, const std::string& help);
  /// Takes a finite number of 0 or more. The second form keeps it as it was spelled.
  void real(const std::string& name, double& target, const std::string& help);
  void real(const std::string& name, std::string& target, const std::string& help);
  void choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
              const std::string& help);
  /// Adds an option that takes no value.
  void flag(const std::string& name, bool& target, const std::string& help);

  /// Adds `--capture on|off`.
  void capture(bool& target);
  /// Adds `--precision f32|bf16|f16`, which gives the dtype to autocast to, or none for f32.
  void precision(std::optional<kiln::DType>& target);
  /// Adds `--device`, whose value `parse` makes the default device.
  void device();

  /// Throws `std::invalid_argument` for what it refuses. Given `--help`, it prints the help and exits.
  void parse();

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

/// A program, or one of its subcommands. `run` declares its arguments, parses them and does the work.
struct Command {
  const char* name;
  const char* description;
  void (*run)(CommandLine&);
};

/// These are the body of a `main`. They print an exception's message and then return 1.
int run_program(int argc, char** argv, const Command& program);
int run_subcommand(int argc, char** argv, const char* program, const char* description,
                   const std::vector<Command>& subcommands);
