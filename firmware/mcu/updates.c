#include "updates.h"

#if SERVED_SPARE_BLOCKS

/* A block arrives in one that is not in use, so an update that breaks off harms nothing. */
SERVED_BLOCK ndtc_served_blocks[SERVED_SPARE_BLOCKS];

/* The built-in block, while the first of those above is only a copy of it. */
static const SERVED_HEADER *copied;

static uint8_t *spare_block(void)
{
    const size_t spare = !copied && (const void *)SERVED_IN_USE() == &ndtc_served_blocks[0];
    return spare < SERVED_SPARE_BLOCKS ? (uint8_t *)&ndtc_served_blocks[spare] : NULL;
}

void ndtc_start_in_ram(SERVED_STATE *state)
{
    const SERVED_HEADER *const built_in = SERVED_IN_USE();
    (void)ndtc_take_part(state, 0, (const uint8_t *)built_in, sizeof(SERVED_BLOCK));
    (void)SERVED_USE_WEIGHTS(state, ndtc_served_blocks, sizeof(SERVED_BLOCK), false);
    copied = SERVED_SPARE_BLOCKS == 1 ? built_in : NULL;
}

void ndtc_describe_block(uint32_t answer[4])
{
    answer[0] = SERVED_IN_USE()->layout[0];
    answer[1] = SERVED_IN_USE()->layout[1];
    answer[2] = sizeof(SERVED_BLOCK);
    answer[3] = spare_block() ? NDTC_PART_BYTES : 0u;
}

bool ndtc_take_part(SERVED_STATE *state, uint32_t offset, const uint8_t *bytes, size_t size)
{
    volatile uint8_t *const block = spare_block();
    if (!block || offset > sizeof(SERVED_BLOCK) || size > sizeof(SERVED_BLOCK) - offset)
        return false;
    if (copied) { /* the same weights go on from flash, which frees the only block */
        if (SERVED_USE_WEIGHTS(state, copied, sizeof(SERVED_BLOCK), true) != SERVED_SWITCHED)
            return false;
        copied = NULL;
    }
    for (size_t i = 0; i < size; i++)
        block[offset + i] = bytes[i];
    return true;
}

uint32_t ndtc_switch_block(SERVED_STATE *state, uint32_t sequence, uint32_t crc, bool keep_state)
{
    static uint32_t last_sequence;
    static bool has_switched;
    if (has_switched && sequence == last_sequence && crc == SERVED_IN_USE()->crc)
        return SERVED_SWITCHED; /* the host missed the answer, and asks again */
    /* The spare may still hold an earlier block, whole, which is not the one that the host means. */
    const SERVED_HEADER *const block = (const SERVED_HEADER *)(const void *)spare_block();
    if (!block || copied || block->crc != crc)
        return SERVED_DAMAGED;
    const uint32_t status = SERVED_USE_WEIGHTS(state, block, sizeof(SERVED_BLOCK), keep_state);
    if (status == SERVED_SWITCHED) {
        has_switched = true;
        last_sequence = sequence;
    }
    return status;
}

#endif
