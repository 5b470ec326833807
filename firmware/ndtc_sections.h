/* The sections that a step's code and its weights go in, so that a link script can place them.
 *
 * By default they are parts of .text and .rodata, which every script has. docs/c-library.md shows the choices.
 */
#ifndef NDTC_SECTIONS_H
#define NDTC_SECTIONS_H

#if defined(__GNUC__) && defined(__ELF__)
#define NDTC_SECTION(name) __attribute__((section(name)))
#elif defined(NDTC_CODE_SECTION) || defined(NDTC_WEIGHTS_IN_RAM)
#error "NDTC_CODE_SECTION and NDTC_WEIGHTS_IN_RAM need GCC or clang, and ELF object files"
#else
#define NDTC_SECTION(name)
#endif

#ifndef NDTC_CODE_SECTION
#define NDTC_CODE_SECTION ".text.ndtc_code"
#endif

#ifdef NDTC_WEIGHTS_IN_RAM /* start-up copies them with the program's other initialised variables */
#define NDTC_WEIGHTS ".data.ndtc_weights"
#define NDTC_CONST
#else
#define NDTC_WEIGHTS ".rodata.ndtc_weights"
#define NDTC_CONST const
#endif

#endif
