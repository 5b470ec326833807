/* A timer interrupt puts each frame of samples into a ring of blocks, as a DMA would. The main loop feeds the
 * blocks to the decoder, which filters them, counts spikes, and answers once a bin. */
#include <stdint.h>

#include "board.h"
#include "decoder_buffer.h"
#include "decoder_selftest.h"

static int16_t ring[DECODER_BUFFER_BLOCKS][DECODER_BLOCK_FRAMES * DECODER_CHANNELS];
static volatile uint32_t blocks_filled, blocks_fed;
static volatile int arrived;

void on_sample_timer(void)
{
    static int block, frame;
    if (blocks_filled - blocks_fed == DECODER_BUFFER_BLOCKS)
        board_stop("the decoder fell behind");
    board_read_frame(&ring[block][frame * DECODER_CHANNELS]);
    if (++frame == DECODER_BLOCK_FRAMES) {
        frame = 0;
        block = (block + 1) % DECODER_BUFFER_BLOCKS;
        blocks_filled++;
        arrived = 1;
    }
}

int main(void)
{
    static decoder_voltage_state state;
    float outputs[DECODER_OUTPUTS];
    if (decoder_selftest(&state.decoder) != 0)
        board_stop("the self-test failed");
    decoder_voltage_reset(&state);
    board_start_timer();
    for (int block = 0;;) {
        board_sleep_until(&arrived);
        arrived = 0;
        while (blocks_fed != blocks_filled) {
            if (decoder_feed(&state, ring[block], DECODER_BLOCK_FRAMES, outputs) > 0)
                board_drive(outputs);
            block = (block + 1) % DECODER_BUFFER_BLOCKS;
            blocks_fed++;
        }
    }
}
