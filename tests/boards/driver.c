/* Steps a deployed decoder from standard input to standard output. */
#include <unistd.h>

#include "decoder_selftest.h"

int main(void)
{
    static decoder_state state;
    static decoder_input_t input[DECODER_INPUTS];
    static float output[DECODER_OUTPUTS];
    if (decoder_selftest(&state) != 0)
        return 3;
    while (read(0, input, sizeof input) == sizeof input) {
        decoder_step(&state, input, output);
        if (write(1, output, sizeof output) != sizeof output)
            return 4;
    }
    return 0;
}
