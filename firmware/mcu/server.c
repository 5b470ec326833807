#include "server.h"

#include "frames.h"
#include "served.h"
#if SERVED_SPARE_BLOCKS
#include "updates.h"
#endif

#define PROTOCOL_VERSION 1u

enum { HELLO = 1, RESET, STEP_BIN, STEP_EVENTS, DESCRIBE_BLOCK, BLOCK_PART, SWITCH_BLOCK };
enum { DONE = 0x80, DAMAGED, NOT_RESET, OUT_OF_SEQUENCE, MALFORMED };

/* A message starts with its kind and a sequence number. Padding that is not sent aligns what follows. */
typedef struct {
    uint8_t padding[3], kind;
    uint32_t sequence;
} header;

#define HEADER_BYTES 5u
#define CONTENT(message) ((uint8_t *)&(message) + offsetof(header, kind))

SERVED_STATE ndtc_served_state;

static ndtc_frame_reader reader;

static struct {
    header header;
    union {
        SERVED_INPUT bin[SERVED_INPUTS];
#if SERVED_SPARE_BLOCKS
        struct {
            uint32_t number; /* a part's offset, or the CRC of the block to switch to */
            uint8_t bytes[NDTC_PART_BYTES];
        } update;
#endif
    } payload;
    uint8_t checksum[NDTC_CHECKSUM_BYTES];
} request;

/* The answer to the last reset or step, kept to be sent again if the host asks again. */
static struct {
    header header;
    uint32_t cycles;
    float outputs[SERVED_OUTPUTS];
} answer;
static size_t answer_bytes; /* 0 from a restart until the first reset */

static void refuse(uint8_t why, uint32_t sequence)
{
    header refusal = {{0}, why, sequence};
    ndtc_frame_send(CONTENT(refusal), HEADER_BYTES);
}

static void introduce(uint32_t clock_hz)
{
#ifdef SERVED_DIGEST
    static const uint8_t digest[32] = SERVED_DIGEST;
#else
    const uint8_t *const digest = (const uint8_t *)SERVED_IN_USE()->digest;
#endif
    struct {
        header header;
        uint32_t version, core, clock_hz;
        uint8_t digest[32];
    } greeting;
    greeting.header.kind = DONE;
    greeting.header.sequence = request.header.sequence;
    greeting.version = PROTOCOL_VERSION;
    greeting.core = SERVED_CORE;
    greeting.clock_hz = clock_hz;
    for (size_t i = 0; i < sizeof greeting.digest; i++)
        greeting.digest[i] = digest[i];
    ndtc_frame_send(CONTENT(greeting), sizeof greeting - offsetof(header, kind));
}

/* The bin that the request carries, or NULL if it carries none. */
static const SERVED_INPUT *requested_bin(size_t size)
{
    if (request.header.kind == STEP_BIN && size == sizeof request.payload.bin)
        return request.payload.bin;
#if SERVED_TAKES_COUNTS
    const size_t width = SERVED_INPUTS > 256 ? 2 : 1;
    if (request.header.kind == STEP_EVENTS && size % width == 0 && (!SERVED_SPARE_BLOCKS || size <= SERVED_INPUTS)) {
        const uint8_t *const events = request.payload.bin;
        static __attribute__((aligned(4))) uint8_t counts[SERVED_INPUTS];
        for (size_t channel = 0; channel < SERVED_INPUTS; channel++)
            counts[channel] = 0;
        for (size_t i = 0; i < size; i += width) {
            size_t channel = events[i] | (width == 2 ? (size_t)events[i + 1] << 8 : 0);
            if (channel >= SERVED_INPUTS)
                return NULL;
            counts[channel] += counts[channel] < UINT8_MAX;
        }
        return counts;
    }
#endif
    return NULL;
}

static void step(const SERVED_INPUT *bin)
{
    uint32_t before = ndtc_cycle_count();
    uint32_t start = ndtc_cycle_count();
    SERVED_STEP(&ndtc_served_state, bin, answer.outputs);
    uint32_t end = ndtc_cycle_count();
    answer.cycles = (end - start) - (start - before); /* less what reading the counter takes */
}

#if SERVED_SPARE_BLOCKS
/* These requests stand outside the steps' sequence, so steps can go on between them. */
static void update(size_t size)
{
    const uint8_t kind = request.header.kind;
    const uint32_t number = request.payload.update.number;
    const uint8_t *const bytes = request.payload.update.bytes;
    struct {
        header header;
        uint32_t words[4];
    } reply;
    size_t words = 0;
    if (kind == DESCRIBE_BLOCK && size == 0) {
        ndtc_describe_block(reply.words);
        words = 4;
    } else if (kind == SWITCH_BLOCK && size == sizeof number + 1 && bytes[0] <= 1) {
        reply.words[words++] = ndtc_switch_block(&ndtc_served_state, request.header.sequence, number, bytes[0]);
    } else if (kind != BLOCK_PART || size < sizeof number || size > sizeof request.payload.update
               || !ndtc_take_part(&ndtc_served_state, number, bytes, size - sizeof number)) {
        refuse(MALFORMED, request.header.sequence);
        return;
    }
    reply.header.kind = DONE;
    reply.header.sequence = request.header.sequence;
    ndtc_frame_send(CONTENT(reply), HEADER_BYTES + 4 * words);
}
#endif

static void respond(size_t payload_bytes, uint32_t clock_hz)
{
    const uint8_t kind = request.header.kind;
    const uint32_t sequence = request.header.sequence;
    if (kind == HELLO) {
        introduce(clock_hz);
        return;
    }
#if SERVED_SPARE_BLOCKS
    if (kind >= DESCRIBE_BLOCK && kind <= SWITCH_BLOCK) {
        update(payload_bytes);
        return;
    }
#endif
    if (kind == RESET) {
        SERVED_RESET(&ndtc_served_state);
        answer_bytes = HEADER_BYTES;
    } else if (answer_bytes == 0) {
        refuse(NOT_RESET, sequence);
        return;
    } else if (sequence == answer.header.sequence + 1) {
        const SERVED_INPUT *bin = requested_bin(payload_bytes);
        if (!bin) {
            refuse(MALFORMED, sequence);
            return;
        }
        step(bin);
        answer_bytes = HEADER_BYTES + sizeof answer.cycles + sizeof answer.outputs;
    } else if (sequence != answer.header.sequence) {
        refuse(OUT_OF_SEQUENCE, sequence);
        return;
    }
    answer.header.kind = DONE;
    answer.header.sequence = sequence;
    ndtc_frame_send(CONTENT(answer), answer_bytes);
}

void ndtc_serve(uint8_t byte, uint32_t clock_hz)
{
    const size_t capacity = HEADER_BYTES + sizeof request.payload + NDTC_CHECKSUM_BYTES;
    size_t size = 0;
    ndtc_frame_status status = ndtc_frame_read(&reader, byte, CONTENT(request), capacity, &size);
    if (status == NDTC_FRAME_WHOLE && size >= HEADER_BYTES)
        respond(size - HEADER_BYTES, clock_hz);
    else if (status != NDTC_FRAME_PENDING)
        refuse(DAMAGED, 0);
}
