/* How kernels in assembly enter a C file.
 *
 * A kernel is not a C function, so no compiler option can give it a prologue. Its text stands in a function
 * that nothing calls, where the assembler knows the core, and goes from there into a section of its own.
 *
 * No macro shows that a build reserves a register, as -ffixed-r9 does. So that function asks the compiler
 * for three of r8 to r11, which it hands out in order. The text knows them as hi0, hi1 and hi2, and
 * `.Lndtc_reserved` is the number of the register that was passed over, or zero.
 */
#ifndef NDTC_ASSEMBLY_H
#define NDTC_ASSEMBLY_H

#include "ndtc_math.h"
#include "ndtc_sections.h"

#if NDTC_ARM_THUMB

#ifdef __cplusplus
#define NDTC_KERNEL extern "C" __attribute__((visibility("hidden")))
#else
#define NDTC_KERNEL extern __attribute__((visibility("hidden")))
#endif

#if defined(__thumb2__) || defined(__clang__) || !defined(__OPTIMIZE_SIZE__)
#define NDTC_ASKED "=h"(given[0]), "=h"(given[1]), "=h"(given[2])
#define NDTC_GIVEN "%0, %1, %2"
#else /* At -Os, GCC hands out none on a Cortex-M0. r9 is the one that the ABI lets a platform reserve. */
#define NDTC_ASKED "=l"(given[0])
#define NDTC_GIVEN "r8, r10, r11"
#endif

#define NDTC_NAME_REGISTERS                                                        \
    ".set .Lndtc_reserved, 8 + 9 + 10\n"                                           \
    ".irp given, " NDTC_GIVEN "\n"                                                 \
    ".irp number, 8, 9, 10\n"                                                      \
    ".ifc \\given,r\\number\n"                                                     \
    ".set .Lndtc_reserved, .Lndtc_reserved - \\number\n"                           \
    ".endif\n"                                                                     \
    ".endr\n"                                                                      \
    ".endr\n"                                                                      \
    ".if .Lndtc_reserved == 8\n hi0 .req r9\n hi1 .req r10\n hi2 .req r11\n"       \
    ".elseif .Lndtc_reserved == 9\n hi0 .req r8\n hi1 .req r10\n hi2 .req r11\n"   \
    ".elseif .Lndtc_reserved == 10\n hi0 .req r8\n hi1 .req r9\n hi2 .req r11\n"   \
    ".else\n hi0 .req r8\n hi1 .req r9\n hi2 .req r10\n"                           \
    ".endif\n"

#define NDTC_ASSEMBLY(name, text)                                                  \
    __attribute__((used, noinline)) static void name##_text(void)                  \
    {                                                                              \
        uint32_t given[3];                                                         \
        __asm__ __volatile__( /* if -ffixed takes two of r8 to r11, define NDTC_PLAIN_C */ \
            NDTC_NAME_REGISTERS                                                    \
            ".pushsection " NDTC_CODE_SECTION "." #name ", \"ax\", %%progbits\n"   \
            ".global " #name "\n.hidden " #name "\n.type " #name ", %%function\n"  \
            ".syntax unified\n.p2align 2\n.thumb_func\n" #name ":\n"               \
            text                                                                   \
            ".size " #name ", . - " #name "\n.popsection\n"                        \
            ".unreq hi0\n.unreq hi1\n.unreq hi2\n"                                 \
            : NDTC_ASKED : : "r12", "lr");                                         \
    }

#endif
#endif
