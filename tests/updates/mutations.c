/* Offers the library seeded mutations of the block in argv[1] and of a saved state. Each lies in an allocation
   of its exact length, so that the sanitizers see any read beyond it. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decoder_selftest.h"

static size_t random_below(size_t limit)
{
    static uint32_t seed = 1;
    seed = seed * 1664525u + 1013904223u;
    return (seed >> 8) % limit;
}

/* NULL where the mutation changed nothing. Half of the changes are in the first 64 bytes. */
static void *mutated(const void *original, size_t size, size_t *length)
{
    *length = random_below(4) ? size : random_below(size + 16);
    uint8_t *copy = calloc(*length + !*length, 1);
    memcpy(copy, original, *length < size ? *length : size);
    for (size_t left = *length ? random_below(4) : 0; left; left--)
        copy[random_below(random_below(2) && *length > 64 ? 64 : *length)] ^= (uint8_t)(1u << random_below(8));
    if (*length != size || memcmp(copy, original, size))
        return copy;
    free(copy);
    return NULL;
}

int main(int argc, char **argv)
{
    static decoder_block block, shifted[2];
    static decoder_state state, before;
    static decoder_saved_state saved;
    const decoder_input_t input[DECODER_INPUTS] = {1, 2, 3};
    float output[DECODER_OUTPUTS];
    FILE *file = fopen(argv[argc - 1], "rb");
    assert(fread(&block, 1, sizeof block, file) == DECODER_BLOCK_BYTES && !fclose(file));
    assert(decoder_selftest(&state) == 0);
    decoder_step(&state, input, output);
    decoder_save_state(&state, &saved);
    decoder_step(&state, input, output);
    before = state;

    const decoder_header *const built_in = decoder_weights_in_use();
    unsigned seen = 0;
    for (int trial = 0; trial < 4000; trial++) {
        size_t length;
        void *copy = mutated(&block, sizeof block, &length);
        seen |= copy ? 1u << decoder_use_weights(&state, copy, length, trial % 2) : 0;
        free(copy);
        copy = mutated(&saved, sizeof saved, &length);
        assert(!decoder_restore_state(&state, copy, length));
        free(copy);
        assert(decoder_weights_in_use() == built_in && !memcmp(&state, &before, sizeof state));
    }
    assert(seen == 0x1E); /* every refusal, and no switch */
    memcpy((uint8_t *)shifted + 1, &block, sizeof block);
    assert(decoder_use_weights(&state, (uint8_t *)shifted + 1, sizeof block, true) == DECODER_NOT_A_BLOCK);
    assert(decoder_use_weights(&state, NULL, sizeof block, true) == DECODER_NOT_A_BLOCK);

    assert(decoder_use_weights(&state, &block, sizeof block, true) == DECODER_SWITCHED);
    assert(decoder_restore_state(&state, &saved, sizeof saved) && decoder_selftest(&state) == 0);
    for (size_t i = 0; i < 32; i++)
        printf("%02x", ((const uint8_t *)decoder_weights_in_use()->digest)[i]);
    block.words[DECODER_BLOCK_BYTES / 16] ^= 1;
    assert(!decoder_weights_intact());
    return 0;
}
