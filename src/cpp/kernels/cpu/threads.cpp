// Not OpenMP: a decode step is hundreds of jobs of tens of microseconds. libgomp puts its workers
// to sleep between jobs once two threads have used it, as the loading thread and the engine's do,
// makes each job wait for every worker, and hangs after a fork.
#include "kernels/cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

#include "kernels/cpu/spin.h"

namespace twinllm::kernels::cpu {
namespace {

struct Job {
  int64_t count;
  int64_t grain;
  int threads;
  RangeFunction function;
  const void* context;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  /// Takes ranges until none is left: long ones first, so that the threads end together.
  void work() {
    int64_t begin = next.load(std::memory_order_relaxed);
    while (begin < count) {
      const int64_t share = (count - begin) / (int64_t{2} * threads);
      const int64_t end = std::min(count, begin + std::max(grain, share));
      if (next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
        run(begin, end);
        begin = next.load(std::memory_order_relaxed);
      }
    }
  }

  void run(int64_t begin, int64_t end) {
    try {
      function(context, begin, end);
    } catch (...) {
      if (!failed.exchange(true)) {
        error = std::current_exception();
      }
    }
  }
};

/// Workers that help with one job at a time. A job never waits for one that has not joined it.
class Pool {
 public:
  /// Returns false, having done nothing, while another job has the workers.
  bool try_run(Job& job, int pool_size) {
    if (taken_.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    resize(pool_size - 1);
    job_ = &job;
    ++jobs_started_;
    jobs_started_.notify_all();
    job.work();
    job_ = nullptr;
    if (!spin_until([&] { return joined_ == 0; })) {
      for (int joined = joined_; joined != 0; joined = joined_) {
        joined_.wait(joined);
      }
    }
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void resize(int workers) {
    if (wanted_.load(std::memory_order_relaxed) == workers) {
      return;
    }
    wanted_ = workers;
    wanted_.notify_all();
    try {
      for (; started_ < workers; ++started_) {
        std::thread(&Pool::serve, this, started_).detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  [[noreturn]] void serve(int index) {
    pthread_setname_np(pthread_self(), "twinllm-kernels");
    while (true) {
      for (int wanted = wanted_; index >= wanted; wanted = wanted_) {
        wanted_.wait(wanted);
      }
      const uint32_t seen = jobs_started_;
      ++joined_;
      if (Job* job = job_; job != nullptr && index + 1 < job->threads) {
        job->work();
      }
      if (--joined_ == 0) {
        joined_.notify_all();
      }
      if (!spin_until([&] { return jobs_started_ != seen; })) {
        jobs_started_.wait(seen);
      }
    }
  }

  std::atomic<bool> taken_{false};
  int started_ = 0;
  std::atomic<int> wanted_{0};
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint32_t> jobs_started_{0};
  /// Workers that may be looking at the job, which lives on its caller's stack.
  std::atomic<int> joined_{0};
};

/// Never destroyed, since workers outlive static destructors. A forked child has none of the
/// workers, so it starts afresh.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

int num_threads() {
  // torch keeps its count in OpenMP, and may be imported after the first call.
  using Getter = int (*)();
  static std::atomic<Getter> getter{nullptr};
  if (getter == nullptr) {
    getter = reinterpret_cast<Getter>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  }
  if (const Getter get = getter) {
    return get();
  }
  static const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return cores;
}

void parallel_for(int64_t count, int64_t grain, RangeFunction function, const void* context) {
  if (count <= 0) {
    return;
  }
  grain = std::max<int64_t>(grain, 1);
  const int available = count < 2 * grain ? 1 : num_threads();
  Job job{.count = count,
          .grain = grain,
          .threads = static_cast<int>(std::min<int64_t>(available, count / grain)),
          .function = function,
          .context = context};
  if (job.threads <= 1 || !pool().try_run(job, available)) {
    function(context, 0, count);
  } else if (job.error) {
    std::rethrow_exception(job.error);
  }
}

}  // namespace twinllm::kernels::cpu
