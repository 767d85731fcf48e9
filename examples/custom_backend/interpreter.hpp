#pragma once

#include <algorithm>
#include <cstdint>
#include <kiln/core/error.hpp>
#include <kiln/ir/evaluate.hpp>
#include <kiln/runtime/driver.hpp>
#include <numeric>
#include <span>
#include <vector>

namespace toy {

using kiln::ir::DeviceProgram;
using kiln::ir::Statement;
using kiln::ir::Word;
using Binding = kiln::Driver::Binding;

/// Runs the workgroups of one launch. All threads of a workgroup go through each statement together, so a
/// barrier has nothing left to do.
class Interpreter {
 public:
  Interpreter(const DeviceProgram& program, std::span<const Binding> bindings,
              std::span<const Word> arguments)
      : program_(program),
        arguments_(arguments),
        values_(program.values.size(), Words(program.workgroup_size)) {
    for (std::size_t next = 0; const DeviceProgram::Buffer& buffer : program.buffers) {
      const int copies = buffer.kind == DeviceProgram::Buffer::Kind::thread ? program.workgroup_size : 1;
      auto& own = own_memory_.emplace_back(buffer.size * size_of(buffer.dtype) * copies);
      buffers_.push_back(buffer.is_bound() ? bindings[next++] : Binding{own.data(), own.size()});
    }
  }

  void run(std::int64_t workgroup) {
    workgroup_ = workgroup;
    Threads all(program_.workgroup_size);
    std::iota(all.begin(), all.end(), 0);
    execute(program_.body, all);
  }

 private:
  /// A value, with one word for each thread.
  using Words = std::vector<Word>;
  /// The threads that have reached a block, in rising order.
  using Threads = std::vector<int>;

  void execute(const std::vector<Statement>& block, const Threads& threads) {
    if (threads.empty()) return;
    for (const Statement& statement : block) {
      const auto result = [&] { return std::span(values_[statement.results[0]]).first(threads.back() + 1); };
      switch (statement.kind) {
        using enum Statement::Kind;
        case argument: std::ranges::fill(result(), arguments_[statement.immediate]); break;
        case workgroup: std::ranges::fill(result(), workgroup_); break;
        case local: std::iota(result().begin(), result().end(), 0); break;
        case load: run_load(statement, threads); break;
        case store: run_store(statement, threads); break;
        case atomic: run_atomic(statement, threads); break;
        case branch: run_branch(statement, threads); break;
        case loop: run_loop(statement, threads); break;
        case barrier: break;
        default:  // Arithmetic, or a kind from a later release, which `evaluate` computes or refuses.
          operands_.clear();
          for (const int operand : statement.operands) operands_.push_back(values_[operand].data());
          kiln::ir::evaluate(program_, statement, operands_, result());
      }
    }
  }

  std::int64_t integer(int value, int thread) const {
    const auto word = static_cast<std::int64_t>(values_[value][thread]);
    return program_.values[value] == kiln::DType::i32 ? static_cast<std::int32_t>(word) : word;
  }

  /// The address of element `i` of a load, a store or an atomic.
  std::byte* address(const Statement& access, int thread, std::size_t i) const {
    const DeviceProgram::Buffer& buffer = program_.buffers[access.immediate];
    const std::int64_t start = buffer.kind == DeviceProgram::Buffer::Kind::thread ? thread * buffer.size : 0;
    const std::size_t offset = (start + integer(access.operands[0], thread) + i) * size_of(buffer.dtype);
    if (offset >= buffers_[access.immediate].bytes)
      throw kiln::Error("toy: an access outside " + buffer.name);
    return buffers_[access.immediate].address + offset;
  }

  void run_load(const Statement& load, const Threads& threads) {
    const kiln::DType dtype = program_.buffers[load.immediate].dtype;
    for (std::size_t i = 0; i < load.results.size(); ++i) {
      for (const int t : threads)
        values_[load.results[i]][t] = kiln::ir::load_element(dtype, address(load, t, i));
    }
  }

  void run_store(const Statement& store, const Threads& threads) {
    const kiln::DType dtype = program_.buffers[store.immediate].dtype;
    for (std::size_t i = 0; i + 1 < store.operands.size(); ++i) {
      for (const int t : threads)
        kiln::ir::store_element(dtype, address(store, t, i), values_[store.operands[i + 1]][t]);
    }
  }

  // One thread runs at a time, so nothing more is needed to make this indivisible.
  void run_atomic(const Statement& atomic, const Threads& threads) {
    for (const int t : threads) {
      const Word old = kiln::ir::load_element(atomic.dtype, address(atomic, t, 0));
      const Word* const operands[] = {&old, &values_[atomic.operands[1]][t]};
      Word updated = 0;
      kiln::ir::evaluate(program_, atomic, operands, {&updated, 1});
      kiln::ir::store_element(atomic.dtype, address(atomic, t, 0), updated);
      if (!atomic.results.empty()) values_[atomic.results[0]][t] = old;
    }
  }

  void run_branch(const Statement& branch, Threads threads) {
    std::erase_if(threads, [&](int t) { return values_[branch.operands[0]][t] == 0; });
    execute(branch.body, threads);
  }

  // The operands are (begin, end, step, initial values...), and the results (counter, carried values...).
  void run_loop(const Statement& loop, Threads threads) {
    const int counter = loop.results[0];
    const std::span carried = std::span(loop.results).subspan(1);
    values_[counter] = values_[loop.operands[0]];
    for (std::size_t i = 0; i < carried.size(); ++i) values_[carried[i]] = values_[loop.operands[3 + i]];

    Words next(carried.size());
    while (!threads.empty()) {
      std::erase_if(threads, [&](int t) { return integer(counter, t) >= integer(loop.operands[1], t); });
      execute(loop.body, threads);
      for (const int t : threads) {
        // In two steps, because the next values may be each other's old ones.
        for (std::size_t i = 0; i < carried.size(); ++i) next[i] = values_[loop.next[i]][t];
        for (std::size_t i = 0; i < carried.size(); ++i) values_[carried[i]][t] = next[i];
        values_[counter][t] += values_[loop.operands[2]][t];
      }
    }
  }

  const DeviceProgram& program_;
  std::span<const Word> arguments_;
  std::vector<Words> values_;
  std::vector<const Word*> operands_;
  std::vector<std::vector<std::byte>> own_memory_;
  std::vector<Binding> buffers_;
  Word workgroup_ = 0;
};

}  // namespace toy
