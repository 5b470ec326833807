/* The part of meter.c that Unicorn calls for memory accesses. */

static inline const span *span_at(const meter *m, uint32_t address, uint32_t size)
{
    const span *s = m->spans[address >> 24];
    while (s && address - s->origin > s->size - size)
        s = s->next;
    return s;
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
    const span *s = span_at(m, (uint32_t)address, 1);
    (void)engine;
    /* Before a data access gets here, Unicorn has stored the state of the IT block that it is in, and
     * never takes that back: the next basic block would run under the same condition. */
    if (access != FETCH)
        leave_it_block(m);
    entry->address = address;
    /* Running slow memory must not let loads from it pass unseen. */
    entry->rights = access != FETCH ? READ_WRITE : s && s->slow ? EXECUTE : READ_WRITE | EXECUTE;
    return true;
}

static inline void charge_access(meter *m, uint32_t address, uint32_t size, bool may_wait)
{
    int32_t cycles = 0;
    if (size == 8) {
        charge_access(m, address, 4, may_wait);
        address += size = 4;
    }
    if (may_wait)
        cycles = wait_for_data(m->memories, address, size);
    if (address & (size - 1))
        cycles += m->unaligned * (size == 4 && address & 1 ? 2 : 1);
    m->cycles += cycles;
    m->data_waits += cycles;
    if (m->owner)
        *(m->owner == m->last ? &m->owner->data_waits : &m->owner->spent) += cycles;
}

/* Unicorn's hook for a load or a store, for where stand_ins.h cannot work. It is many times slower. */
void meter_access(void *engine, int access, uint64_t address, int size, int64_t value, meter *m)
{
    enum { READ = 16 };
    (void)engine;
    (void)value;
    leave_it_block(m);
    charge_access(m, (uint32_t)address, (uint32_t)size, access == READ);
}
