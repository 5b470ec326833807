/* QEMU loads every section where it belongs, and starts with its RAM zeroed. */
ENTRY(start)
SECTIONS
{
    .text code_origin : { KEEP(*(.vectors)) *(.text .text.*) }
    .rodata : ALIGN(4096) { *(.rodata .rodata.* .srodata .srodata.*) }
    .data ram_origin : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* COMMON __llvm_prf_*) }
    stack_top = ram_origin + ram_bytes;
}
