#include "updates.h"

#if SERVED_SPARE_BLOCKS

/* A block arrives in one that is not in use, so an update that breaks off harms nothing. */
SERVED_BLOCK ndtc_served_blocks[SERVED_SPARE_BLOCKS];

static uint8_t *spare_block(void)
{
    const size_t spare = (const void *)SERVED_IN_USE() == &ndtc_served_blocks[0];
    return spare < SERVED_SPARE_BLOCKS ? (uint8_t *)&ndtc_served_blocks[spare] : NULL;
}

void ndtc_describe_block(uint32_t answer[4])
{
    answer[0] = SERVED_IN_USE()->layout[0];
    answer[1] = SERVED_IN_USE()->layout[1];
    answer[2] = sizeof(SERVED_BLOCK);
    answer[3] = spare_block() ? NDTC_PART_BYTES : 0u;
}

bool ndtc_take_part(uint32_t offset, const uint8_t *bytes, size_t size)
{
    volatile uint8_t *const block = spare_block();
    if (!block || offset > sizeof(SERVED_BLOCK) || size > sizeof(SERVED_BLOCK) - offset)
        return false;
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
    if (!block || block->crc != crc)
        return SERVED_DAMAGED;
    const uint32_t status = SERVED_USE_WEIGHTS(state, block, sizeof(SERVED_BLOCK), keep_state);
    if (status == SERVED_SWITCHED) {
        has_switched = true;
        last_sequence = sequence;
    }
    return status;
}

#endif
