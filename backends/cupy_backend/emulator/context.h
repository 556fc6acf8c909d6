// Switching between stacks. swapcontext makes a system call each time, so x86-64 has its own switch.
#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && defined(__ELF__) && !defined(PORTABLE_CONTEXT)

// Pushes the callee-saved registers, trades stack pointers, and pops the other side's.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .type switch_stack, @function
switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  popq %rcx
  jmp *%rcx
  .popsection
)");

struct Context {
  void* stack_pointer;

  void start(char* stack, size_t bytes, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // entry's return address: it never returns
    top[-2] = reinterpret_cast<void*>(entry);
    stack_pointer = top - 8;
  }
  void switch_to(Context& other) { switch_stack(&stack_pointer, other.stack_pointer); }
};

#else

#include <ucontext.h>

struct Context {
  ucontext_t state;

  void start(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = stack;
    state.uc_stack.ss_size = bytes;
    makecontext(&state, entry, 0);
  }
  void switch_to(Context& other) { swapcontext(&state, &other.state); }
};

#endif
