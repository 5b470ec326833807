/* product.c, for a decoder that is fed voltage. An input is one bin of frames, which goes in two uneven parts. */
#include "decoder_selftest.h"
#include "decoder_voltage.h"

#ifdef __cplusplus
extern "C" {
#endif
bool take(void *bytes, uint32_t count);
void give(const void *bytes, uint32_t count);
uint32_t stack_of(void (*feed)(decoder_voltage_state *, const int16_t *, float *), void *, const void *, void *);
void product(void);
#ifdef __cplusplus
}
#endif

static decoder_voltage_state state;
static int16_t samples[64 * DECODER_CHANNELS + 1];

static void feed_bin(decoder_voltage_state *own, const int16_t *frames, float *outputs)
{
    (void)decoder_feed(own, frames, 13, outputs);
    (void)decoder_feed(own, &frames[13 * DECODER_CHANNELS], decoder_frames_left(own), outputs);
}

__attribute__((used)) void product(void)
{
    int32_t verdict = decoder_selftest(&state.decoder);
    uint32_t stack[2] = {0, DECODER_FEED_STACK_BYTES};
    float outputs[DECODER_OUTPUTS];
    give(&verdict, sizeof verdict);
    decoder_voltage_reset(&state);
    for (uint32_t bin = 0; take(&samples[bin % 2], decoder_frames_left(&state) * DECODER_CHANNELS * 2); bin++) {
        const uint32_t used = stack_of(feed_bin, &state, &samples[bin % 2], outputs);
        stack[0] = used > stack[0] ? used : stack[0];
        give(outputs, sizeof outputs);
    }
    give(stack, sizeof stack);
}
