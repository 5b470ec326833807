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

/* Translated code calls for help with an access whose page is not in the TLB, as slow memory never is, or that
 * lacks the alignment which its form asks for. Forms ask for it by size where it is only to be charged. */
enum { SIZE = 3, ALIGNMENT_SHIFT = 4, ALIGNMENT = 7 << ALIGNMENT_SHIFT, FORM_SHIFT = 4 };

static int watched(int form)
{
    bool charged = running && running->unaligned && !(form & ALIGNMENT);
    return charged ? form | (form & SIZE) << ALIGNMENT_SHIFT : form;
}

static inline bool must_be_aligned(uint32_t form)
{
    return (form >> FORM_SHIFT & ALIGNMENT) == ALIGNMENT;
}

static inline uint32_t as_written(uint32_t form)
{
    return running && !must_be_aligned(form) ? form & ~(uint32_t)(ALIGNMENT << FORM_SHIFT) : form;
}

/* Where the access goes, if it is to be charged. Devices, faults and TLB misses are left to Unicorn. */
static inline const span *served(uint32_t address, uint32_t size, uint32_t form)
{
    const span *s = running ? span_at(running, address, size) : NULL;
    return s && (address & (size - 1) ? !must_be_aligned(form) : s->slow != NULL) ? s : NULL;
}

/* Apart, so that the common case saves no register. */
__attribute__((noinline)) static uint64_t charged_load(uint32_t address, uint32_t size, uint64_t value)
{
    charge_access(running, address, size, true);
    return value;
}

#define ACCESSES(load, store, type)                                                     \
    uint64_t (*own_##load)(void *, uint32_t, uint32_t, uintptr_t);                      \
    void (*own_##store)(void *, uint32_t, type, uint32_t, uintptr_t);                   \
    uint64_t load(void *core, uint32_t address, uint32_t form, uintptr_t from)          \
    {                                                                                   \
        const span *s = served(address, sizeof(type), form);                            \
        type value;                                                                     \
        if (!s)                                                                         \
            return own_##load(core, address, as_written(form), from);                   \
        __builtin_memcpy(&value, s->bytes + (address - s->origin), sizeof value);       \
        if (address & (sizeof value - 1) || !is_newest(s->slow, address, sizeof value)) \
            return charged_load(address, sizeof value, value);                          \
        return value;                                                                   \
    }                                                                                   \
    void store(void *core, uint32_t address, type value, uint32_t form, uintptr_t from) \
    {                                                                                   \
        const span *s = served(address, sizeof value, form);                            \
        if (!s || !s->writable) {                                                       \
            own_##store(core, address, value, as_written(form), from);                  \
            return;                                                                     \
        }                                                                               \
        __builtin_memcpy(s->bytes + (address - s->origin), &value, sizeof value);       \
        charge_access(running, address, sizeof value, false);                           \
    }

ACCESSES(helper_ret_ldub_mmu_arm, helper_ret_stb_mmu_arm, uint8_t)
ACCESSES(helper_le_lduw_mmu_arm, helper_le_stw_mmu_arm, uint16_t)
ACCESSES(helper_le_ldul_mmu_arm, helper_le_stl_mmu_arm, uint32_t)
ACCESSES(helper_le_ldq_mmu_arm, helper_le_stq_mmu_arm, uint64_t)

static __thread bool translating_load;
int meter_stands_in; /* set once Unicorn is seen to call here */
void (*own_tcg_gen_qemu_ld_i32_arm)(void *, void *, void *, uintptr_t, int);
void (*own_tcg_gen_qemu_st_i32_arm)(void *, void *, void *, uintptr_t, int);
void (*own_check_exit_request_arm)(void *);

void tcg_gen_qemu_ld_i32_arm(void *context, void *value, void *address, uintptr_t mode, int form)
{
    meter_stands_in = 1;
    translating_load = running != NULL;
    own_tcg_gen_qemu_ld_i32_arm(context, value, address, mode, watched(form));
    translating_load = false;
}

void tcg_gen_qemu_st_i32_arm(void *context, void *value, void *address, uintptr_t mode, int form)
{
    own_tcg_gen_qemu_st_i32_arm(context, value, address, mode, watched(form));
}

/* Unicorn follows each load with a call that asks whether it failed, though one that fails never returns. */
void check_exit_request_arm(void *context)
{
    if (!translating_load)
        own_check_exit_request_arm(context);
}
