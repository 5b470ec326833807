/* Takes a new block of weights from the host, part by part. docs/serial-protocol.md defines the requests. */
#ifndef NDTC_UPDATES_H
#define NDTC_UPDATES_H

#include <stdbool.h>
#include <stddef.h>

#include "served.h"

#define NDTC_PART_BYTES 256u

/* Switch to a copy of the built-in block, for which a slow flash may be the only other place. */
void ndtc_start_in_ram(SERVED_STATE *state);

/* The layout, a block's length, and the longest part, which is 0 if no block is spare. */
void ndtc_describe_block(uint32_t answer[4]);

bool ndtc_take_part(SERVED_STATE *state, uint32_t offset, const uint8_t *bytes, size_t size);

/* Returns the library's status. */
uint32_t ndtc_switch_block(SERVED_STATE *state, uint32_t sequence, uint32_t crc, bool keep_state);

#endif
