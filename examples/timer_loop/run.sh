#!/bin/sh
# Builds the example around a deployed library and runs it under QEMU: run.sh DIR/library
set -eu
if [ ! -f "$1/decoder_buffer.h" ]; then
    echo "$1 has no decoder_buffer.h: export the decoder with --from-voltage, and deploy it for a board" >&2
    exit 1
fi
here=$(dirname "$0")
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -Wall -Wextra -Werror -ffreestanding -nostdlib \
    -I "$1" "$1"/*.c "$here/main.c" "$here/board_mps2.c" \
    -Wl,--entry=start,--section-start=.vectors=0 -lgcc -o "$build/example.elf"
# -icount ties QEMU's clock to the instructions run, so a busy computer cannot make a bin late.
qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -no-reboot \
    -icount shift=0,sleep=off -kernel "$build/example.elf" </dev/null
