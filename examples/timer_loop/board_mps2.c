/* QEMU's mps2-an386, with made-up electrodes. It prints the bits of 100 bins' outputs, then stops. */
#include <stdint.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CTRL REGISTER(0xE000E010u)
#define SYSTICK_LOAD REGISTER(0xE000E014u)
#define SYSTICK_VAL REGISTER(0xE000E018u)
#define SCB_AIRCR REGISTER(0xE000ED0Cu)
#define SCB_CPACR REGISTER(0xE000ED88u)
#define UART_DATA REGISTER(0x40004000u)
#define UART_STATE REGISTER(0x40004004u)
#define UART_CTRL REGISTER(0x40004008u)
#define UART_BAUDDIV REGISTER(0x40004010u)
#define CLOCK_HZ 25000000u

static uint32_t samples;

static void print(char letter)
{
    while (UART_STATE & 1u) {}
    UART_DATA = (uint8_t)letter;
}

static void tick(void)
{
    on_sample_timer();
    samples++;
}

void board_start_timer(void)
{
    SYSTICK_LOAD = (uint32_t)(CLOCK_HZ / DECODER_SAMPLE_HZ) - 1;
    SYSTICK_VAL = 0;
    SYSTICK_CTRL = 7; /* on, with its interrupt, from the core's clock */
}

/* An offset, a little ripple, and on each channel spikes of five samples at its own steady rate. */
void board_read_frame(int16_t frame[DECODER_CHANNELS])
{
    for (uint32_t channel = 0; channel < DECODER_CHANNELS; channel++) {
        const int spike = (samples + 50u) % (300u + 9u * channel) < 5u ? 400 : 0;
        frame[channel] = (int16_t)(500 + (int)(samples * (7u + channel) % 9u) - spike);
    }
}

void board_sleep_until(const volatile int *flag)
{
    /* Masking closes the gap between the test and the sleep. A masked interrupt still wakes the core. */
    __asm__ volatile("cpsid i" : : : "memory");
    while (!*flag)
        __asm__ volatile("wfi\n\tcpsie i\n\tisb\n\tcpsid i" : : : "memory");
    __asm__ volatile("cpsie i" : : : "memory");
}

void board_drive(const float outputs[DECODER_OUTPUTS])
{
    static int bins;
    for (int i = 0; i < DECODER_OUTPUTS; i++) {
        union { float value; uint32_t bits; } output = {outputs[i]};
        for (int shift = 28; shift >= 0; shift -= 4)
            print("0123456789abcdef"[output.bits >> shift & 15]);
        print(i + 1 < DECODER_OUTPUTS ? ' ' : '\n');
    }
    if (++bins == 100)
        board_stop("done");
}

/* A reset ends QEMU when it is run with -no-reboot. */
void board_stop(const char *why)
{
    __asm__ volatile("cpsid i");
    while (*why)
        print(*why++);
    print('\n');
    SCB_AIRCR = 0x05FA0004u;
    for (;;) {}
}

int main(void);

/* QEMU loads variables and zeroes RAM itself, which start-up code for a real chip must do. */
void start(void)
{
    SCB_CPACR |= 0xFu << 20; /* the FPU */
    __asm__ volatile("dsb\n\tisb" : : : "memory");
    UART_BAUDDIV = CLOCK_HZ / 115200;
    UART_CTRL = 1;
    main();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[15])(void);
} vectors = {0x20400000u, {[0] = start, [14] = tick}};
