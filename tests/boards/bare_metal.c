/* What product.c needs on QEMU: a Cortex-M with semihosting, or RV32 with Linux's calls.
   It reads the file `inputs` and writes the file `outputs`. */
#include <stdbool.h>
#include <stdint.h>

enum { FAULTED = 70, REGISTER_TAKEN = 71, NEVER_INTERRUPTED = 72, PAINTED_WORDS = 2560 };

void product(void);
static uint32_t input_file, output_file;

#ifdef __riscv

static uint32_t system_call(uint32_t number, uint32_t a, const void *b, uint32_t c, uint32_t d)
{
    register uint32_t a0 __asm__("a0") = a, a1 __asm__("a1") = (uint32_t)b, a2 __asm__("a2") = c;
    register uint32_t a3 __asm__("a3") = d, a7 __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a7) : "memory");
    return a0;
}
static void leave(uint32_t status) { system_call(93, status, 0, 0, 0); }
bool take(void *bytes, uint32_t count) { return system_call(63, input_file, bytes, count, 0) == count; }
void give(const void *bytes, uint32_t count) { system_call(64, output_file, bytes, count, 0); }
#define READ_SP "mv %0, sp"

void start(void)
{
    input_file = system_call(56, -100, "inputs", 0, 0);
    output_file = system_call(56, -100, "outputs", 01101, 0644);
    product();
    leave(0);
}

#else

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TEXT_OF(name) #name
#define TEXT(name) TEXT_OF(name)

static uint32_t semihost(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    const uint32_t block[3] = {a, b, c};
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}
static void leave(uint32_t status) { semihost(0x20, 0x20026, status, 0); }
bool take(void *bytes, uint32_t count) { return semihost(6, input_file, (uint32_t)bytes, count) == 0; }
void give(const void *bytes, uint32_t count) { semihost(5, output_file, (uint32_t)bytes, count); }
#define READ_SP "mov %0, sp"

static void fault(void) { leave(FAULTED); }

#ifdef RESERVED
/* The interrupt counts in the reserved register, so it notices a borrower, and upsets one too. */
/* It is no register variable, which GCC for a Cortex-M0 would restore on return. */
static void reserve(uint32_t value) { __asm__ volatile("mov " TEXT(RESERVED) ", %0" : : "l"(value)); }
static volatile uint32_t ticks;
static void tick(void)
{
    uint32_t reserved;
    __asm__ volatile("mov %0, " TEXT(RESERVED) : "=l"(reserved));
    if (reserved != ticks++) leave(REGISTER_TAKEN);
    reserve(reserved + 1);
}
#else
#define tick fault
#endif

static __attribute__((noinline)) void run(void)
{
#ifdef FPSCR
    __asm__ volatile("vmsr fpscr, %0" : : "r"(FPSCR));
#endif
#ifdef TRAP_UNALIGNED
    REGISTER(0xE000ED14) |= 8;
#endif
#ifdef RESERVED
    reserve(0);
    REGISTER(0xE000E014) = 499;
    REGISTER(0xE000E010) = 7;
#endif
    input_file = semihost(1, (uint32_t) "inputs", 1, 6);
    output_file = semihost(1, (uint32_t) "outputs", 5, 7);
    product();
#ifdef RESERVED
    if (ticks < 10) leave(NEVER_INTERRUPTED);
#endif
    leave(0);
}

void start(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    REGISTER(0xE000ED88) |= 0xFu << 20;
    __asm__ volatile("dsb\n\tisb" : : : "memory");
#endif
    run();
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {start, fault, fault, fault, fault, fault, fault, [14] = tick}};

#endif

uint32_t stack_of(void (*step)(void *, const void *, void *), void *state, const void *input, void *output)
{
    volatile uint32_t *top;
    int words = PAINTED_WORDS;
    __asm__ volatile(READ_SP : "=r"(top));
    for (int word = 1; word <= words; word++) top[-word] = 0xA5C3A5C3u;
    step(state, input, output);
    while (words && top[-words] == 0xA5C3A5C3u) words--;
    return 4 * words;
}

/* What instrumented code calls. */
uintptr_t __stack_chk_guard = 0x5EED0000;
void __stack_chk_fail(void) { leave(FAULTED); }
static volatile uint32_t calls;
#define HOOK(name) void name(void) { calls++; }
HOOK(__cyg_profile_func_enter)
HOOK(__cyg_profile_func_exit)
HOOK(__sanitizer_cov_trace_pc)
HOOK(__gcov_init)
HOOK(__gcov_exit)
HOOK(__gcov_merge_add)
HOOK(__aeabi_unwind_cpp_pr0)
HOOK(__aeabi_unwind_cpp_pr1)
HOOK(_mcount)
int __llvm_profile_runtime;
void abort(void) { leave(FAULTED); }
#ifdef __arm__
/* Its caller has pushed lr, which it pops. */
__attribute__((naked)) void __gnu_mcount_nc(void)
{
    __asm__("push {r0}\n mov r12, lr\n ldr r0, [sp, #4]\n mov lr, r0\n pop {r0}\n add sp, #4\n bx r12");
}
#endif
