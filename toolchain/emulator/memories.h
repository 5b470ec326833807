/* The cycles that the core waits for slow memories. caches.py mirrors these structures, and
 * bound/waits.py bounds these rules. */
#include <stdbool.h>
#include <stdint.h>

#define FETCH_AHEAD 3 /* cycles: the core queues three words of code */
#define NO_LINE 0xFFFFFFFEu

/* Each set is a ring of links through its head, from the newest line to the oldest. */
typedef struct {
    uint32_t older, newer; /* 0 for a line that is not held */
} link;

typedef struct {
    link *links; /* none, the heads, a filler for each place, then every line of the memory */
    uint32_t set_mask, line_to_link;
} cache;

typedef struct memory {
    struct memory *next;
    uint32_t origin, size, line_bits;
    int32_t wait_states, prefetch;
    cache code, data;
} memory;

typedef struct {
    uint32_t line;
    int64_t entered, ready; /* when the core began on the line, and when the memory had it */
} fetcher;

static inline void unlink_line(link *links, uint32_t index)
{
    links[links[index].older].newer = links[index].newer;
    links[links[index].newer].older = links[index].older;
}

/* Whether the cache held the line. It does afterwards. */
static inline bool look_up(const cache *c, uint32_t line)
{
    link *links = c->links;
    uint32_t head = 1 + (line & c->set_mask), index = line + c->line_to_link, leaving;
    if (!links)
        return false;
    if (links[head].older == index)
        return true;
    leaving = links[index].older ? index : links[head].newer;
    unlink_line(links, leaving);
    links[leaving].older = 0;
    links[index] = (link){links[head].older, head};
    links[links[head].older].newer = index;
    links[head].older = index;
    return leaving == index;
}

/* A quick test for an aligned load that neither waits nor changes the cache. */
static inline bool is_newest(const memory *from, uint32_t address, uint32_t size)
{
    const cache *c = &from->data;
    uint32_t line = address >> from->line_bits;
    return size <= 4 && c->links && c->links[1 + (line & c->set_mask)].older == line + c->line_to_link;
}

static inline int32_t wait_for_data(const memory *from, uint32_t address, uint32_t size)
{
    int32_t misses;
    uint32_t first, last;
    while (from && address - from->origin >= from->size)
        from = from->next;
    if (!from)
        return 0;
    first = address >> from->line_bits;
    last = (address + size - 1) >> from->line_bits;
    misses = !look_up(&from->data, first);
    misses += last != first && !look_up(&from->data, last);
    return misses * from->wait_states;
}

/* The core needs a line of code at `now`, on a clock that stands still while the memory is busy with data. */
static inline int32_t wait_for_code(fetcher *f, const memory *from, uint32_t line, int64_t now)
{
    int64_t ready = now;
    if (line == f->line)
        return 0;
    if (look_up(&from->code, line)) {
        ready = line == f->line + 1 ? f->ready : now;
    } else {
        ready = now + from->wait_states;
        if (line == f->line + 1) {
            int64_t asked = (from->prefetch ? f->entered : now) - FETCH_AHEAD;
            int64_t early = (asked > f->ready ? asked : f->ready) + from->wait_states + 1;
            ready = early < ready ? early : ready;
        }
    }
    *f = (fetcher){line, ready > now ? ready : now, ready};
    return (int32_t)(f->entered - now);
}
