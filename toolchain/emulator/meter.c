/* Unicorn's block hook: adds up the prices of the basic blocks that run. Python prices each block once.
 * meter.py mirrors these structures. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BUCKETS 65536
#define IT_BITS 0x0600FC00u
#define POLL_CYCLES (1 << 24)

enum { RUNNING, FINISHED, ABANDONED, RUNAWAY, STACK_OVERFLOW };
enum { PRICE, POLL };
enum { MOVES_STACK = 1, OWNS_CALLEES = 2 };

typedef struct block {
    struct block *next;
    uint32_t address, size;
    int32_t cycles;
    int32_t fall, jump; /* added on running into the next address, or on going anywhere else */
    int32_t land;       /* added on coming here by a jump */
    int32_t stack_drop; /* how far below its value on entry the block takes the stack pointer */
    int32_t flags;
    int64_t runs, spent; /* within watched calls; `spent` is for leaving the block and for its callees */
} block;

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
    int32_t status, inside;
    uint32_t return_address, return_stack;
    int64_t cycles, limit, deadline, next_poll, entered;
    int64_t *calls, call_count, call_room;
    block *last, *owner;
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

static block *find(meter *m, uint32_t address, uint32_t size)
{
    block *b = m->buckets[(address >> 1) % BUCKETS];
    while (b && (b->address != address || b->size != size))
        b = b->next;
    return b;
}

void meter_add(meter *m, block *b)
{
    block **bucket = &m->buckets[(b->address >> 1) % BUCKETS];
    b->next = *bucket;
    *bucket = b;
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
    if (!(b = find(m, address, size))) {
        m->address = address;
        m->size = size;
        if (!m->ask(PRICE) || !(b = find(m, address, size))) {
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
    if (b->stack_drop)
        check_stack(m, b->stack_drop);
    if (m->cycles > m->next_poll)
        poll(m);
}

static void leave_it_block(meter *m)
{
    uint32_t status = read_register(m, m->status_id);
    if (status & IT_BITS) {
        status &= ~IT_BITS;
        m->write_register(m->engine, m->status_id, &status);
    }
}

/* Unicorn's hook for a TLB miss. Stores to a page that may hold code are twenty times slower, as each
 * searches for translations to discard, so a page counts as code only once it is run. The rights of
 * the memory map are checked apart from these. */
typedef struct {
    uint64_t address;
    int rights;
} tlb_entry;

bool meter_translate(void *engine, uint64_t address, int access, tlb_entry *entry, meter *m)
{
    enum { FETCH = 18, READ_WRITE = 3, EXECUTE = 4 };
    (void)engine;
    /* Before a data access gets here, Unicorn has stored the state of the IT block that it is in, and
     * never takes that back: the next basic block would run under the same condition. */
    if (access != FETCH)
        leave_it_block(m);
    entry->address = address;
    entry->rights = access == FETCH ? READ_WRITE | EXECUTE : READ_WRITE;
    return true;
}

/* Stands in for Unicorn's function of this name, which SMLAD and its like call to set the Q flag. That one
 * branches on the operands' signs, and the mispredictions take over a third of a dense layer's time. */
static uint32_t (*add_with_overflow)(void *, int32_t, int32_t);

uint32_t helper_add_setq_arm(void *core, int32_t a, int32_t b)
{
    int32_t sum;
    return __builtin_add_overflow(a, b, &sum) ? add_with_overflow(core, a, b) : (uint32_t)sum;
}

void meter_on_overflow(uint32_t (*original)(void *, int32_t, int32_t))
{
    add_with_overflow = original;
}

int meter_run(meter *m)
{
    m->status = RUNNING;
    m->inside = 0;
    m->cycles = m->call_count = 0;
    m->deadline = m->limit;
    m->next_poll = m->limit < POLL_CYCLES ? m->limit : POLL_CYCLES;
    m->last = m->owner = NULL;
    leave_it_block(m); /* the last run may have faulted inside one */
    m->write_register(m->engine, m->sp_id, &m->stack_top);
    return m->start(m->engine, m->driver | 1, 0xFFFFFFFFu, 0, 0);
}
