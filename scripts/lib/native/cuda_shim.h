// Runs CUDA kernels on the CPU: blocks one after another, and a fiber for each thread of a block.
// A fiber runs until it reaches a barrier or returns, so a missing barrier gives wrong values and
// not merely a chance of them. So does a missing wait for an asynchronous copy, whose target is NaN
// until then. Warp functions and atomics are left out, and so do not compile.

#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define WITH_ASAN(statement) statement
#else
#define WITH_ASAN(statement)
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define WITH_TSAN(statement) statement
#else
#define WITH_TSAN(statement)
#endif
// The scheduler's own state is shared between fibers, and is not what is being checked.
#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

#define __global__
#define __launch_bounds__(...)
#define __syncthreads() shim::barrier(__LINE__)
#define computed_once(address) (address)
#define threadIdx shim::Index{shim::thread_index()}

namespace shim {

struct Index {
  unsigned x;
};

constexpr std::size_t kStackBytes = 64 << 10, kMaxSharedBytes = 64 << 10;  // the latter is Turing's, the least
constexpr int kReturned = -1;

struct Copy {
  float* to;
  const float* from;  // null for zeros
  int group;
};

struct Fiber {
  ucontext_t context;
  jmp_buf place;
  bool has_place;
  const void* stack;
  std::size_t stack_bytes;
  void* tsan;
  int stopped_at;  // a barrier's line, or kReturned
  std::vector<Copy> copies;
  int copy_group;
};

static Fiber fibers[1024], scheduler;
static unsigned current, barriers_passed;
static void* shared;
static std::size_t launch_shared_bytes;
static const std::function<void()>* body;
static const char* failure;
// What TSan's ordering hangs on. Barriers alternate between two, so that a thread which has already
// reached the next one is not ordered before a thread that is still leaving this one.
static char block_start, block_end, barrier_epochs[2];

UNCHECKED static unsigned thread_index() { return current; }
UNCHECKED static void fail(const char* why) { failure = why; }

// On the heap and of the exact size, where ASan sees its ends. All bits set is NaN in every type.
UNCHECKED static void* shared_memory(std::size_t bytes) {
  if (bytes > kMaxSharedBytes) failure = "a block uses too much shared memory";
  if (bytes != launch_shared_bytes) failure = "the launch asks for another amount of shared memory";
  if (!shared) {
    shared = std::memset(std::malloc(bytes), 0xff, bytes);
    WITH_TSAN(__tsan_release(&shared));
  }
  WITH_TSAN(__tsan_acquire(&shared));
  return shared;
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
UNCHECKED static void switch_fibers(Fiber& from, Fiber& to) {
  WITH_ASAN(void* fake_stack; __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes));
  WITH_TSAN(__tsan_switch_to_fiber(to.tsan, __tsan_switch_to_fiber_no_sync));
  // Not swapcontext, whose ASan wrapper forgets the stack's poisoning.
  volatile bool resumed = false;
  getcontext(&from.context);
  if (!resumed) {
    resumed = true;
    setcontext(&to.context);
  }
  WITH_ASAN(__sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr));
}
#else
// Unlike a change of context, a jump makes no system call. The sanitizers would misread it.
UNCHECKED static void switch_fibers(Fiber& from, Fiber& to) {
  from.has_place = true;
  if (_setjmp(from.place)) return;
  if (to.has_place) _longjmp(to.place, 1);
  setcontext(&to.context);
}
#endif

UNCHECKED static void barrier(int line) {
  [[maybe_unused]] char* epoch = &barrier_epochs[barriers_passed % 2];
  WITH_TSAN(__tsan_release(epoch));
  fibers[current].stopped_at = line;
  switch_fibers(fibers[current], scheduler);
  WITH_TSAN(__tsan_acquire(epoch));
}

UNCHECKED static void run_thread() {
  WITH_ASAN(__sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes));
  for (;;) {  // once a block
    WITH_TSAN(__tsan_acquire(&block_start));
    (*body)();
    if (!fibers[current].copies.empty()) failure = "a thread returns with a copy under way";
    WITH_TSAN(__tsan_release(&block_end));
    fibers[current].stopped_at = kReturned;
    switch_fibers(fibers[current], scheduler);
  }
}

UNCHECKED static void start_fiber(Fiber& fiber) {
  if (!fiber.copies.empty()) fiber.copies.clear();
  if (fiber.stack && fiber.stopped_at == kReturned) return;
  if (!fiber.stack) fiber.stack = std::malloc(fiber.stack_bytes = kStackBytes);
  WITH_TSAN(fiber.tsan = __tsan_create_fiber(0));
  fiber.has_place = false;
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = const_cast<void*>(fiber.stack);
  fiber.context.uc_stack.ss_size = kStackBytes;
  makecontext(&fiber.context, run_thread, 0);
}

UNCHECKED static void run_block(unsigned threads) {
  WITH_TSAN(__tsan_release(&block_start));
  do {
    for (current = 0; current < threads; ++current) switch_fibers(scheduler, fibers[current]);
    ++barriers_passed;
    for (unsigned thread = 1; thread < threads; ++thread) {
      if (fibers[thread].stopped_at != fibers[0].stopped_at) failure = "a block's threads miss a barrier";
    }
  } while (!failure && fibers[0].stopped_at != kReturned);
  WITH_TSAN(__tsan_acquire(&block_end));
  std::free(std::exchange(shared, nullptr));
}

}  // namespace shim

static shim::Index blockIdx, gridDim;

[[maybe_unused]] static long long clock64() {
  static long long ticks;
  return ticks += 1000;
}

template <typename Type>
Type* shared_memory(unsigned bytes) {
  return static_cast<Type*>(shim::shared_memory(bytes));
}

static void copy_async(float* to, const float* from, bool exists) {
  if ((reinterpret_cast<std::size_t>(to) | reinterpret_cast<std::size_t>(from)) % 16) shim::fail("misaligned copy");
  shim::Fiber& fiber = shim::fibers[shim::thread_index()];
  for (int n = 0; n < 4; ++n) to[n] = __builtin_nanf("");
  fiber.copies.push_back({to, exists ? from : nullptr, fiber.copy_group});
}

static void close_copy_group() { ++shim::fibers[shim::thread_index()].copy_group; }

template <int kLeft>
void wait_for_copies() {
  shim::Fiber& fiber = shim::fibers[shim::thread_index()];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.copy_group - kLeft; ++copy) {
    for (int n = 0; n < 4; ++n) copy->to[n] = copy->from ? copy->from[n] : 0;
  }
  fiber.copies.erase(fiber.copies.begin(), copy);
}

namespace shim {

// As with cuLaunchKernel, each argument is a pointer to its bytes.
template <typename... Parameters, std::size_t... N>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
  kernel(*static_cast<Parameters*>(arguments[N])...);
}

// The first argument holds the sizes of the grid, of a block and of its shared memory.
// Returns what went wrong, or null.
template <typename... Parameters>
const char* launch(void (*kernel)(Parameters...), void** arguments) {
  const unsigned *sizes = static_cast<unsigned*>(arguments[0]), threads = sizes[1];
  gridDim.x = sizes[0];
  launch_shared_bytes = sizes[2];
  if (gridDim.x == 0 || threads == 0 || threads > 1024) return "no GPU accepts this grid or block";
  const std::function<void()> run = [&] {
    call(kernel, arguments + 1, std::index_sequence_for<Parameters...>());
  };
  body = &run;
  failure = nullptr;
  WITH_TSAN(scheduler.tsan = __tsan_get_current_fiber());
  for (unsigned thread = 0; thread < threads; ++thread) start_fiber(fibers[thread]);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x && !failure; ++blockIdx.x) run_block(threads);
  return failure;
}

}  // namespace shim
