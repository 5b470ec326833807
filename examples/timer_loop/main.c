/* A timer interrupt detects spikes and counts them into one bin, while the main loop decodes the other. */
#include <stdint.h>

#include "board.h"
#include "decoder_recording.h"
#include "decoder_selftest.h"

#define SAMPLE_US (1000000 / SAMPLE_HZ)
#ifndef DECODER_BIN_US
#error "this decoder was exported with no bin width: define DECODER_BIN_US as the one that it was trained on"
#elif DECODER_BIN_US < SAMPLE_US || 1000000 % SAMPLE_HZ != 0
#error "SAMPLE_HZ must divide a million, and give each bin at least one sample"
#endif
#define THRESHOLD_MICROVOLTS (-60)

static decoder_input_t bins[2][DECODER_INPUTS];
static volatile int filling;  /* which bin the interrupt counts into */
static volatile int bin_full; /* the other bin belongs to the main loop until it clears this */

void on_sample_timer(void)
{
    static uint8_t was_below[DECODER_INPUTS];
    static int32_t elapsed_us; /* within this bin */
    decoder_input_t *counts = bins[filling];
    for (int channel = 0; channel < DECODER_INPUTS; channel++) {
        uint8_t below = board_microvolts(channel) < THRESHOLD_MICROVOLTS;
        if (elapsed_us < SAMPLE_US)
            counts[channel] = 0;
        if (below && !was_below[channel] && counts[channel] < UINT8_MAX)
            counts[channel]++;
        was_below[channel] = below;
    }
    elapsed_us += SAMPLE_US;
    if (elapsed_us >= DECODER_BIN_US) {
        if (bin_full)
            board_stop("the decoder missed its deadline");
        elapsed_us -= DECODER_BIN_US; /* the rest carries over, so that bins keep time with any width */
        filling = !filling;
        bin_full = 1;
    }
}

int main(void)
{
    static decoder_state state;
    float outputs[DECODER_OUTPUTS];
    if (decoder_selftest(&state) != 0)
        board_stop("the self-test failed");
    decoder_reset(&state);
    board_start_timer();
    for (;;) {
        board_sleep_until(&bin_full);
        decoder_step(&state, bins[!filling], outputs);
        board_drive(outputs);
        bin_full = 0;
    }
}
