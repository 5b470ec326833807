#!/bin/sh
# Builds the example around a deployed library and runs it under QEMU: run.sh DIR/library [BIN_US]
# BIN_US is for a decoder that states no bin width. One that differs from the stated width is an error.
set -eu
here=$(dirname "$0")
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -Wall -Wextra -Werror -ffreestanding -nostdlib \
    ${2:+"-DDECODER_BIN_US=$2"} -I "$1" "$1"/*.c "$here/main.c" "$here/board_mps2.c" \
    -Wl,--entry=start,--section-start=.vectors=0 -lgcc -o "$build/example.elf"
# -icount ties QEMU's clock to the instructions run, so a busy computer cannot make a bin late.
qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -no-reboot \
    -icount shift=0,sleep=off -kernel "$build/example.elf" </dev/null
