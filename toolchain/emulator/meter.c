/* Unicorn's block hook: adds up the prices of the basic blocks that run. Python prices each block once.
 * meter.py mirrors these structures. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "memories.h"

#define BUCKETS 65536
#define IT_BITS 0x0600FC00u
#define POLL_CYCLES (1 << 24)

enum { RUNNING, FINISHED, ABANDONED, RUNAWAY, STACK_OVERFLOW };
enum { PRICE, POLL };
enum { MOVES_STACK = 1, OWNS_CALLEES = 2, RUNS_ON = 4 };

typedef struct block {
    struct block *next;
    uint32_t address, size;
    int32_t continues; /* Unicorn cut the block before it short of a branch */
    int32_t cycles;
    int32_t fall, jump; /* added on running into the next address, or on going anywhere else */
    int32_t land;       /* added on coming here by a jump */
    int32_t stack_drop; /* how far below its value on entry the block takes the stack pointer */
    int32_t flags;
    /* Within watched calls. `spent` is for leaving the block and for its callees. */
    int64_t runs, spent, data_waits, code_waits;
    /* Slow code is fetched up to the next branch at once, so that no count depends on where Unicorn cuts. */
    const memory *source;
    const int32_t *needs; /* for each line, the cycles that run before it */
    uint32_t lines;
} block;

/* Mapped memory, listed under the top byte of each of its addresses. */
typedef struct span {
    struct span *next;
    uint8_t *bytes;
    uint32_t origin, size;
    const memory *slow; /* one of those that it overlaps */
    int32_t writable;
} span;

typedef struct {
    void *engine;
    int (*start)(void *, uint64_t, uint64_t, uint64_t, size_t);
    int (*stop)(void *);
    int (*read_register)(void *, int, void *);
    int (*write_register)(void *, int, const void *);
    int (*ask)(int); /* Python; zero means give up */
    int32_t sp_id, lr_id, status_id;
    uint32_t driver, finish, watch, stack_top, stack_limit, lowest_stack;
    uint32_t address, size; /* the block that PRICE asks about */
    int32_t continues, status, inside;
    uint32_t return_address, return_stack;
    int64_t cycles, limit, deadline, next_poll, entered;
    int64_t *calls, call_count, call_room;
    block *last, *owner;
    const memory *memories; /* those that are slow */
    int64_t data_waits;
    int32_t unaligned;
    fetcher fetch;
    span *spans[256];
    block *buckets[BUCKETS];
} meter;

static uint32_t read_register(meter *m, int id)
{
    uint32_t value = 0;
    m->read_register(m->engine, id, &value);
    return value;
}

static void end(meter *m, int status)
{
    m->status = status;
    m->stop(m->engine);
}

static block *find(meter *m, uint32_t address, uint32_t size, int32_t continues)
{
    block *b = m->buckets[(address >> 1) % BUCKETS];
    while (b && (b->address != address || b->size != size || b->continues != continues))
        b = b->next;
    return b;
}

void meter_add(meter *m, block *b)
{
    block **bucket = &m->buckets[(b->address >> 1) % BUCKETS];
    b->next = *bucket;
    *bucket = b;
}

static int32_t fetch(meter *m, const block *b, int64_t began)
{
    uint32_t first = b->address >> b->source->line_bits;
    const memory source = *b->source; /* copies, which can stay in registers */
    fetcher state = m->fetch;
    int32_t waited = 0;
    for (uint32_t i = 0, lines = b->lines; i < lines; i++)
        waited += wait_for_code(&state, &source, first + i, began + b->needs[i] + waited);
    m->fetch = state;
    return waited;
}

static void check_stack(meter *m, int32_t drop)
{
    int64_t lowest = (int64_t)read_register(m, m->sp_id) - drop;
    if (lowest < m->lowest_stack)
        m->lowest_stack = lowest < 0 ? 0 : (uint32_t)lowest;
    if (lowest < m->stack_limit)
        end(m, STACK_OVERFLOW);
}

static void follow_watched_call(meter *m, uint32_t address)
{
    if (m->inside && address == m->return_address && read_register(m, m->sp_id) >= m->return_stack) {
        if (m->call_count == m->call_room && !m->ask(POLL)) {
            end(m, ABANDONED);
            return;
        }
        m->calls[m->call_count++] = m->cycles - m->entered;
        m->deadline = m->cycles + m->limit;
        m->inside = 0;
        m->owner = NULL;
    } else if (!m->inside && address == m->watch) {
        m->return_address = read_register(m, m->lr_id) & ~1u;
        m->return_stack = read_register(m, m->sp_id);
        m->entered = m->cycles;
        m->inside = 1;
    }
}

static void poll(meter *m)
{
    m->next_poll = m->cycles + (m->limit < POLL_CYCLES ? m->limit : POLL_CYCLES);
    if (m->cycles > m->deadline)
        end(m, RUNAWAY);
    else if (!m->ask(POLL))
        end(m, ABANDONED);
}

void meter_hook(void *engine, uint64_t wide_address, uint32_t size, meter *m)
{
    uint32_t address = (uint32_t)wide_address;
    block *last = m->last, *b;
    int32_t continues = last && last->flags & RUNS_ON;
    (void)engine;
    if (m->status != RUNNING)
        return;
    if (last) {
        int32_t leaving = address == last->address + last->size ? last->fall : last->jump;
        m->cycles += leaving;
        if (m->owner)
            m->owner->spent += leaving;
        if (last->flags & MOVES_STACK)
            check_stack(m, 0);
    }
    if (address == (m->inside ? m->return_address : m->watch))
        follow_watched_call(m, address);
    if (address == m->finish && m->status == RUNNING) {
        end(m, FINISHED);
        return;
    }
    if (!(b = find(m, address, size, continues))) {
        m->address = address;
        m->size = size;
        m->continues = continues;
        if (!m->ask(PRICE) || !(b = find(m, address, size, continues))) {
            end(m, ABANDONED);
            return;
        }
    }
    m->last = b;
    /* The jump into a watched call is its caller's. */
    if (b->land && last && address != last->address + last->size && !(m->inside && m->cycles == m->entered)) {
        m->cycles += b->land;
        if (m->owner)
            m->owner->spent += b->land;
    }
    m->cycles += b->cycles;
    if (m->inside && b->flags & OWNS_CALLEES) {
        m->owner = b;
        b->runs++;
    } else if (m->owner) {
        m->owner->spent += b->cycles;
    }
    if (b->source) {
        int32_t waited = fetch(m, b, m->cycles - b->cycles - m->data_waits);
        m->cycles += waited;
        if (m->owner)
            *(m->owner == b ? &b->code_waits : &m->owner->spent) += waited;
    } else if (!continues) {
        m->fetch.line = NO_LINE;
    }
    if (b->stack_drop)
        check_stack(m, b->stack_drop);
    if (m->cycles > m->next_poll)
        poll(m);
}

#include "accesses.h"
#include "stand_ins.h"

int meter_run(meter *m)
{
    m->status = RUNNING;
    m->inside = 0;
    m->cycles = m->data_waits = m->call_count = 0;
    m->deadline = m->limit;
    m->next_poll = m->limit < POLL_CYCLES ? m->limit : POLL_CYCLES;
    m->last = m->owner = NULL;
    leave_it_block(m); /* the last run may have faulted inside one */
    m->write_register(m->engine, m->sp_id, &m->stack_top);
    return start(m);
}
