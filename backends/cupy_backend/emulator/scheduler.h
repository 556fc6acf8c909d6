// Runs a one-dimensional grid on one host thread, in a shuffled order.
//
// A fiber runs one CUDA thread after another until one of them has to wait; only then does the block take
// another fiber. A kernel without barriers therefore needs one. Blocks run one at a time, unless the launch
// is cooperative: then each runs ahead until it waits for another, or gives way.
#include "context.h"
#include "denormals.h"

#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

struct Dimension { unsigned x; };
static Dimension threadIdx, blockIdx, blockDim;

namespace emulator {

constexpr int GUARD_BYTES = 256;
constexpr int POISON = 0xff;  // NaN in every float type, -1 in every integer type
constexpr size_t STACK_BYTES = 48 * 1024;

enum class State { idle, at_barrier, giving_way, spinning, faulted };

struct Copy { void* to; const void* from; };

struct Fiber {
  Context context;
  State state;
  unsigned thread;
  std::vector<Copy> copies;
};

struct Block {
  unsigned index;
  std::vector<unsigned> unstarted;
  std::vector<Fiber*> runnable, at_barrier;
  std::vector<char> shared;  // between two guard bands
};

static void (*kernel)(const char* arguments);
static const char* arguments;
static const char* failure;
static uint64_t random_state, kernel_mode;
static bool progressed;
static Context scheduler;
static Block* block;
static Fiber* fiber;
static std::vector<Fiber*> idle_fibers;

inline void pause(State state) {
  fiber->state = state;
  fiber->context.switch_to(scheduler);
}

// The bands on both sides of each array argument of the running launch.
static const char* const* guards;
static uint64_t guard_count;

inline bool lies_in_an_array(const void* address, int bytes) {
  const char* const start = static_cast<const char*>(address);
  for (uint64_t i = 0; i < guard_count; i += 2) {
    if (guards[i] + GUARD_BYTES <= start && start + bytes <= guards[i + 1]) return true;
  }
  return guard_count == 0;  // a launch by bare addresses has no bounds to check
}

inline void fail(const char* why) {
  if (!failure) failure = why;
}

inline size_t random_below(size_t end) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 32) * end >> 32;
}

// Removes a random item.
template <class T>
T draw(std::vector<T>& items) {
  T& chosen = items[random_below(items.size())];
  const T item = chosen;
  chosen = items.back();
  items.pop_back();
  return item;
}

inline std::vector<unsigned> count_to(unsigned end) {
  std::vector<unsigned> numbers(end);
  for (unsigned i = 0; i < end; ++i) numbers[i] = i;
  return numbers;
}

inline bool is_poison(const char* guard) {
  return guard[0] == char(POISON) && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
}

static void run_threads() {
  for (;;) {
    set_float_mode(kernel_mode);  // here, since a portable context has a mode of its own
    while (!block->unstarted.empty()) {
      threadIdx.x = fiber->thread = draw(block->unstarted);
      kernel(arguments);
      if (!fiber->copies.empty()) fail("a thread ended with copies in flight");
      fiber->copies.clear();
    }
    pause(State::idle);
  }
}

inline Fiber* take_fiber() {
  if (idle_fibers.empty()) {
    static size_t made;
    const size_t bytes = STACK_BYTES + made++ % 61 * 64;  // so that the stacks' tops share no cache set
    idle_fibers.push_back(new Fiber());
    idle_fibers.back()->context.start(static_cast<char*>(malloc(bytes)), bytes, run_threads);
  }
  Fiber* taken = idle_fibers.back();
  idle_fibers.pop_back();
  return taken;
}

inline void resume(Fiber* next, std::vector<Fiber*>& postponed) {
  fiber = next;
  threadIdx.x = fiber->thread;
  scheduler.switch_to(fiber->context);
  switch (fiber->state) {
    case State::idle: idle_fibers.push_back(fiber); break;
    case State::at_barrier: block->at_barrier.push_back(fiber); break;
    case State::giving_way: postponed.push_back(fiber); break;
    case State::spinning: postponed.push_back(fiber); return;
    case State::faulted: return;
  }
  progressed = true;
}

// Runs a block until it ends (true), or waits for or gives way to another block (false).
inline bool advance(Block& next) {
  block = &next;
  blockIdx.x = block->index;
  for (std::vector<Fiber*> postponed;;) {
    while (!block->unstarted.empty() || !block->runnable.empty()) {
      resume(block->unstarted.empty() ? draw(block->runnable) : take_fiber(), postponed);
      if (fiber->state == State::giving_way) break;
    }
    if (!postponed.empty()) {
      block->runnable.insert(block->runnable.end(), postponed.begin(), postponed.end());
      return false;
    }
    if (block->at_barrier.empty()) break;
    if (block->at_barrier.size() != blockDim.x) fail("some threads ended while others waited at a barrier");
    std::swap(block->runnable, block->at_barrier);
  }
  const std::vector<char>& shared = block->shared;
  if (!is_poison(shared.data()) || !is_poison(shared.data() + shared.size() - GUARD_BYTES)) {
    fail("a write fell outside shared memory");
  }
  return true;
}

// Runs blocks that are resident together. After a deadlock their fibers are abandoned.
inline void run_together(std::vector<Block*> unfinished) {
  while (!unfinished.empty()) {
    std::vector<Block*> waiting;
    progressed = false;
    while (!unfinished.empty()) {
      Block* next = draw(unfinished);
      if (!advance(*next)) waiting.push_back(next);
    }
    if (!waiting.empty() && !progressed) return fail("deadlock: every resident block waits for another");
    unfinished = waiting;
  }
}

inline void run_grid(unsigned blocks, size_t shared_bytes, bool cooperative) {
  std::vector<unsigned> unstarted = count_to(blocks);
  const std::vector<unsigned> threads = count_to(blockDim.x);
  std::vector<Block> resident(cooperative ? blocks : 1);
  while (!unstarted.empty() && !failure) {
    std::vector<Block*> started;
    for (Block& next : resident) {
      next.index = draw(unstarted);
      next.unstarted = threads;
      next.shared.assign(shared_bytes + 2 * GUARD_BYTES, char(POISON));
      started.push_back(&next);
    }
    run_together(started);
  }
}

// Arguments lie end to end, each after its size in 8 bytes.
template <class T>
T next_argument(const char*& cursor) {
  T value;
  memcpy(&value, cursor + 8, sizeof(T));
  cursor += 8 + sizeof(T);
  return value;
}

template <class... Parameters>
struct Call {
  Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
};

template <class... Parameters>
void call(void (*function)(Parameters...), const char* cursor) {
  Call<Parameters...>{function, next_argument<Parameters>(cursor)...};  // braces evaluate left to right
}

template <class... Parameters>
bool sizes_match(void (*)(Parameters...), const char* cursor, size_t bytes) {
  if (bytes != (0 + ... + (8 + sizeof(Parameters)))) return false;
  for (const uint64_t size : {sizeof(Parameters)...}) {
    if (memcmp(cursor, &size, 8)) return false;
    cursor += 8 + size;
  }
  return true;
}

struct Launch {
  uint64_t blocks, threads, shared_bytes, cooperative, seed, argument_bytes, guard_count;
};

// Returns what went wrong, or null. The host flushes both float types or neither, and a GPU never flushes float64.
template <auto function, bool in_float32>
const char* launch(const Launch* shape, const char* packed, const char* const* bands) {
  if (!sizes_match(function, packed, shape->argument_bytes)) return "an argument has the wrong size";
  kernel = [](const char* values) { call(function, values); };
  arguments = packed, failure = nullptr, random_state = shape->seed, blockDim.x = shape->threads;
  guards = bands, guard_count = shape->guard_count;
  const uint64_t callers_mode = float_mode();
  kernel_mode = in_float32 ? callers_mode | FLUSHING : callers_mode;
  run_grid(shape->blocks, shape->shared_bytes, shape->cooperative);
  set_float_mode(callers_mode);
  for (uint64_t i = 0; i < guard_count; ++i) {
    if (!is_poison(guards[i])) fail("a write fell outside an array");
  }
  return failure;
}

}  // namespace emulator
