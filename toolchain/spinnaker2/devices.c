/* A PE's timer and packet sender, as Unicorn's callbacks. `pe.py` mirrors the structure, and
 * `firmware/spinnaker2/chip.h` has the registers. */
#include <stdint.h>

enum { TIMER_LOAD = 0x00, TIMER_CONTROL = 0x08, TIMER_RAW_STATUS = 0x10 };
enum { COMMS_PAYLOAD = 0x10, COMMS_KEY = 0x14, COMMS_TCTL = 0x7C, COMMS_ID = 0xF8 };

typedef struct {
    const int64_t *cycles, *entered;
    int64_t until_tick; /* from the start of the running handler */
    uint32_t *packets;  /* key, payload, and cycles since that start */
    uint32_t sent, room, payload, timer_load, timer_control, id;
} devices;

#define ACCESS void *engine __attribute__((unused)), uint64_t offset, unsigned size __attribute__((unused))

uint64_t timer_read(ACCESS, devices *pe)
{
    return offset == TIMER_RAW_STATUS && *pe->cycles - *pe->entered > pe->until_tick;
}

void timer_write(ACCESS, uint64_t value, devices *pe)
{
    if (offset == TIMER_LOAD) pe->timer_load = (uint32_t)value;
    if (offset == TIMER_CONTROL) pe->timer_control = (uint32_t)value;
}

uint64_t comms_read(ACCESS, devices *pe)
{
    if (offset == COMMS_ID) return pe->id;
    return offset == COMMS_TCTL ? 0x80000000u : 0;
}

void comms_write(ACCESS, uint64_t value, devices *pe)
{
    if (offset == COMMS_PAYLOAD) pe->payload = (uint32_t)value;
    if (offset == COMMS_KEY && pe->sent < pe->room) {
        uint32_t *packet = pe->packets + 3 * pe->sent++;
        packet[0] = (uint32_t)value;
        packet[1] = pe->payload;
        packet[2] = (uint32_t)(*pe->cycles - *pe->entered);
    }
}
