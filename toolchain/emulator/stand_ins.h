/* Stand-ins for slow functions of Unicorn's, which the dynamic linker prefers if this library is loaded first.
 * Results and counts are the same without them. engine.py points each `own_` variable at Unicorn's own. */

#ifdef __GLIBC__
__attribute__((tls_model("initial-exec"))) /* saves a call at each access */
#endif
static __thread meter *running;

/* A device may run another machine. */
static int start(meter *m)
{
    meter *outer = running;
    int error;
    running = m;
    error = m->start(m->engine, m->driver | 1, 0xFFFFFFFFu, 0, 0);
    running = outer;
    return error;
}

/* SMLAD and its like call this to set the Q flag. Unicorn's branches on the operands' signs, and the
 * mispredictions take over a third of a dense layer's time. */
uint32_t (*own_helper_add_setq_arm)(void *, int32_t, int32_t);

uint32_t helper_add_setq_arm(void *core, int32_t a, int32_t b)
{
    int32_t sum;
    return __builtin_add_overflow(a, b, &sum) ? own_helper_add_setq_arm(core, a, b) : (uint32_t)sum;
}

static inline const span *span_at(const meter *m, uint32_t address, uint32_t size)
{
    const span *s = m ? m->spans[address >> 24] : NULL;
    while (s && address - s->origin > s->size - size)
        s = s->next;
    return s;
}

static inline bool faults(uint32_t address, uint32_t size, uint32_t form)
{
    enum { MUST_BE_ALIGNED = 0x700 };
    return address & (size - 1) && form & MUST_BE_ALIGNED;
}

/* Apart, so that the common case saves no register. */
__attribute__((noinline)) static uint64_t charged_load(uint32_t address, uint32_t size, uint64_t value)
{
    charge_access(running, address, size, true);
    return value;
}

/* With a hook on memory, every access calls one of these. Only devices and faults are passed on. */
#define ACCESSES(load, store, type)                                                                  \
    uint64_t (*own_##load)(void *, uint32_t, uint32_t, uintptr_t);                                   \
    void (*own_##store)(void *, uint32_t, type, uint32_t, uintptr_t);                                \
    uint64_t load(void *core, uint32_t address, uint32_t form, uintptr_t from)                       \
    {                                                                                                \
        const span *s = span_at(running, address, sizeof(type));                                     \
        type value;                                                                                  \
        if (!s || faults(address, sizeof value, form))                                               \
            return own_##load(core, address, form, from);                                            \
        __builtin_memcpy(&value, s->bytes + (address - s->origin), sizeof value);                    \
        if (address & (sizeof value - 1) || (s->slow && !is_newest(s->slow, address, sizeof value))) \
            return charged_load(address, sizeof value, value);                                       \
        return value;                                                                                \
    }                                                                                                \
    void store(void *core, uint32_t address, type value, uint32_t form, uintptr_t from)              \
    {                                                                                                \
        const span *s = span_at(running, address, sizeof value);                                     \
        if (!s || !s->writable || faults(address, sizeof value, form)) {                             \
            own_##store(core, address, value, form, from);                                           \
            return;                                                                                  \
        }                                                                                            \
        __builtin_memcpy(s->bytes + (address - s->origin), &value, sizeof value);                    \
        if (address & (sizeof value - 1))                                                            \
            charge_access(running, address, sizeof value, false);                                    \
    }

ACCESSES(helper_ret_ldub_mmu_arm, helper_ret_stb_mmu_arm, uint8_t)
ACCESSES(helper_le_lduw_mmu_arm, helper_le_stw_mmu_arm, uint16_t)
ACCESSES(helper_le_ldul_mmu_arm, helper_le_stl_mmu_arm, uint32_t)
ACCESSES(helper_le_ldq_mmu_arm, helper_le_stq_mmu_arm, uint64_t)

/* Unicorn follows each load with a call that asks whether it failed, though one that fails never returns. */
static __thread bool translating_load;
void (*own_tcg_gen_qemu_ld_i32_arm)(void *, void *, void *, uintptr_t, int);
void (*own_check_exit_request_arm)(void *);

void tcg_gen_qemu_ld_i32_arm(void *context, void *value, void *address, uintptr_t mode, int form)
{
    translating_load = running != NULL;
    own_tcg_gen_qemu_ld_i32_arm(context, value, address, mode, form);
    translating_load = false;
}

void check_exit_request_arm(void *context)
{
    if (!translating_load)
        own_check_exit_request_arm(context);
}
