/* Steps the decoder on a host's requests. docs/serial-protocol.md defines them. */
#ifndef NDTC_SERVER_H
#define NDTC_SERVER_H

#include <stdint.h>

/* Takes one byte from the line, and answers when it ends a frame. The greeting reports `clock_hz`. */
void ndtc_serve(uint8_t byte, uint32_t clock_hz);

/* The board supplies this. It is always 0 where the core has no counter. */
uint32_t ndtc_cycle_count(void);

#endif
