/* Loop bounds, from which ndtc works out the worst case of a step.
 *
 * A marker is a statement that stands before a loop, or a call, whose trip count depends on data.
 * It holds until the next marker is passed. `n` is a constant, zero or more. A marker leaves a
 * local symbol in the object file and no instruction.
 *
 * NDTC_AT_MOST(n)        Each data-dependent loop turns at most n times per entry.
 * NDTC_AT_MOST_TESTS(n)  Each data-dependent loop passes at most n of its exit tests per entry, and
 *                        leaves at the next. This is the tight bound for an unrolled loop that
 *                        tests once per event.
 *
 * A label `ndtc_pure_N` in a routine says that it changes no memory of its caller's, and that one
 * bound, for any arguments, will do for every call.
 */
#ifndef NDTC_BOUNDS_H
#define NDTC_BOUNDS_H

#if defined(__GNUC__) && defined(__arm__) && defined(__ELF__)
/* The clobber keeps the compiler from moving a loop across its marker. */
#define NDTC_AT_MOST(n) __asm__ __volatile__("ndtc_turns_%c0_%=:" : : "i"(n) : "memory")
#define NDTC_AT_MOST_TESTS(n) __asm__ __volatile__("ndtc_tests_%c0_%=:" : : "i"(n) : "memory")
#else
#define NDTC_AT_MOST(n) ((void)0)
#define NDTC_AT_MOST_TESTS(n) ((void)0)
#endif

#endif
