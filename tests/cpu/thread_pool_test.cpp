#include "cpu/thread_pool.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <latch>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "thread_count.hpp"

namespace kiln::detail::cpu {
namespace {

using test::ThreadCount;

bool visits_each_item_once(std::int64_t count, std::int64_t grain) {
  std::vector<int> visits(count);
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return std::ranges::count(visits, 1) == count;
}

std::set<std::thread::id> threads_used(std::int64_t count, std::int64_t grain) {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  parallel_for(count, grain, [&](std::int64_t, std::int64_t) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  });
  return threads;
}

/// Calls `body` on `threads` threads, which are all inside the pool's job at once.
template <class Body>
void on_every_thread(int threads, const Body& body) {
  std::this_thread::sleep_for(2 * crowd_memory);
  std::latch arrived(threads);
  parallel_for(threads, 1, [&](std::int64_t, std::int64_t) {
    arrived.arrive_and_wait();
    body();
  });
}

TEST(ThreadPool, VisitsEachItemOnce) {
  for (const int threads : {1, 2, 7}) {
    const ThreadCount scope(threads);
    for (const std::int64_t count : {0, 1, 2, 13, 10007}) {
      for (const std::int64_t grain : {1, 3, 5000}) EXPECT_TRUE(visits_each_item_once(count, grain));
    }
  }
}

TEST(ThreadPool, KeepsSmallWorkOnTheCaller) {
  const ThreadCount scope(4);
  EXPECT_EQ(threads_used(199, 100), std::set{std::this_thread::get_id()});
}

TEST(ThreadPool, FollowsTheThreadCountUpAndDown) {
  for (const int threads : {5, 2, 1, 3}) {
    const ThreadCount scope(threads);
    std::atomic<int> met = 0;
    on_every_thread(threads, [&] { ++met; });
    EXPECT_EQ(met, threads);
    EXPECT_LE(std::ssize(threads_used(64, 1)), threads);
  }
}

TEST(ThreadPool, RunsNestedCallsInline) {
  const ThreadCount scope(3);
  on_every_thread(3, [] { EXPECT_EQ(threads_used(64, 1), std::set{std::this_thread::get_id()}); });
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  const ThreadCount scope(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 200; ++round) EXPECT_TRUE(visits_each_item_once(1000, 10));
    });
  }
}

TEST(ThreadPool, GivesASecondCallerItsShareOfTheWorkers) {
  const ThreadCount scope(6);
  std::this_thread::sleep_for(2 * crowd_memory);
  std::latch has_begun(2);
  std::latch may_end(1);
  const std::jthread first([&] {
    parallel_for(2, 1, [&](std::int64_t, std::int64_t) {
      has_begun.count_down();
      may_end.wait();
    });
  });
  has_begun.wait();
  std::atomic<int> met = 0;
  on_every_thread(3, [&] { ++met; });
  EXPECT_EQ(met, 3);
  EXPECT_LE(std::ssize(threads_used(64, 1)), 3);
  may_end.count_down();
}

TEST(ThreadPool, PassesAWorkersExceptionToTheCallerAndGoesOn) {
  const ThreadCount scope(3);
  const auto throw_on_workers = [caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) throw std::range_error("from a worker");
  };
  EXPECT_THROW(on_every_thread(3, throw_on_workers), std::range_error);
  EXPECT_TRUE(visits_each_item_once(1000, 1));
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  const ThreadCount scope(3);
  on_every_thread(3, [] {});
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 20);

  std::atomic<int> met = 0;
  on_every_thread(3, [&] { ++met; });
  EXPECT_EQ(met, 3);
}

}  // namespace
}  // namespace kiln::detail::cpu
