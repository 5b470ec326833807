/* A product's program around a decoder, compiled with the product's flags. bare_metal.c is its platform.
   It writes the self-test's result, the outputs for each input, and the stack that was used and promised. */
#include "decoder_selftest.h"

#ifdef __cplusplus
extern "C" {
#endif
bool take(void *bytes, uint32_t count);
void give(const void *bytes, uint32_t count);
uint32_t stack_of(void (*step)(decoder_state *, const decoder_input_t *, float *), void *, const void *, void *);
void product(void);
#ifdef __cplusplus
}
#endif

static uint32_t memory[sizeof(decoder_state) / 4 + 2];
static decoder_input_t inputs[DECODER_INPUTS + 3];

__attribute__((used)) void product(void)
{
    /* The state lies as badly as its type lets it. */
    decoder_state *const state = (decoder_state *)(void *)((char *)memory + __alignof__(decoder_state));
    int32_t verdict = decoder_selftest(state);
    uint32_t stack[2] = {0, DECODER_STACK_BYTES};
    float outputs[DECODER_OUTPUTS];
    give(&verdict, sizeof verdict);
    /* Counts start at every offset within a word. */
    for (uint32_t step = 0; take(&inputs[step % 4], DECODER_INPUTS * sizeof inputs[0]); step++) {
        const uint32_t used = stack_of(decoder_step, state, &inputs[step % 4], outputs);
        stack[0] = used > stack[0] ? used : stack[0];
        give(outputs, sizeof outputs);
    }
    give(stack, sizeof stack);
}
