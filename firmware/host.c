/* What Python calls to run a decoder on the machine that it is on. */
#include "decoder.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

typedef struct {
    decoder_state *state;
    const decoder_input_t *input;
    float *output;
} step_arguments;

EXPORTED size_t host_state_bytes(void) { return sizeof(decoder_state); }

EXPORTED void host_reset(decoder_state *state) { decoder_reset(state); }

EXPORTED size_t host_saved_bytes(void) { return sizeof(decoder_saved_state); }

EXPORTED void host_save(const decoder_state *state, decoder_saved_state *saved) { decoder_save_state(state, saved); }

EXPORTED int host_restore(decoder_state *state, const decoder_saved_state *saved, int bytes)
{
    return decoder_restore_state(state, saved, (size_t)bytes);
}

#ifdef DECODER_BLOCK_BYTES
EXPORTED int host_use_weights(decoder_state *state, const void *block, int bytes, int keep_state)
{
    return (int)decoder_use_weights(state, block, (size_t)bytes, keep_state != 0);
}
#endif

EXPORTED void host_step(const step_arguments *arguments)
{
    decoder_step(arguments->state, arguments->input, arguments->output);
}

EXPORTED void host_run(decoder_state *state, const decoder_input_t *inputs, float *outputs, int steps)
{
    for (size_t step = 0; step < (size_t)steps; step++)
        decoder_step(state, inputs + step * DECODER_INPUTS, outputs + step * DECODER_OUTPUTS);
}
