/* All that the program assumes of SpiNNaker2's peripherals. These numbers come from headers of the
 * prototype chip, and are UNCONFIRMED on the production chip. Compare them with the SDK's, whose
 * names they have, and define any that differ. */
#ifndef NDTC_CHIP_H
#define NDTC_CHIP_H

#include "mcu.h"

#ifndef TIMER1_BASE
#define TIMER1_BASE 0xE1000000u
#endif
#ifndef COMMS_BASE
#define COMMS_BASE 0xE2000000u
#endif
#ifndef NDTC_TIMER_IRQ /* that of Timer_Int1_Handler */
#define NDTC_TIMER_IRQ 0
#endif
#ifndef NDTC_START_IRQ /* that of FT_INT_0_Handler */
#define NDTC_START_IRQ 23
#endif
#ifndef QUADPE_REGFILE_BASE
#define QUADPE_REGFILE_BASE 0xF2000000u
#endif
#define NDTC_IRQS 45

#define TIMER_LOAD REGISTER(TIMER1_BASE + 0x00)
#define TIMER_CONTROL REGISTER(TIMER1_BASE + 0x08)
#define TIMER_CLEAR REGISTER(TIMER1_BASE + 0x0C)
#define TIMER_RAW_STATUS REGISTER(TIMER1_BASE + 0x10)
#define TIMER_PERIODIC 0xE2u

/* The start interrupt is masked for each PE in its quad, ahead of the NVIC. The SDK's programs lift that
 * with set_mask_feedthrough_irq(x, y, pe, bits), whose source we have not seen. We infer that it
 * writes irq_ft[pe], the quad's only register for these interrupts. */
#define PE_ID (REGISTER(COMMS_BASE + 0xF8) & 0xFFu) /* the quad, then two bits for the PE */
#define QUAD_IRQ_FT(id) REGISTER(QUADPE_REGFILE_BASE + ((id) >> 2 << 19) + 0x40 + 4 * ((id) & 3))
#ifndef NDTC_UNMASK_START
#define NDTC_UNMASK_START() (QUAD_IRQ_FT(PE_ID) |= 1u)
#endif

/* The rest serves several PEs, and runs on the emulator alone: how to ask for a multicast packet with a
 * payload, and how to set up the hardware that queues packets in SRAM, is not published. */
#define NDTC_PACKET_IRQ 6
#define COMMS_PAYLOAD REGISTER(COMMS_BASE + 0x10)
#define COMMS_KEY REGISTER(COMMS_BASE + 0x14)
#define COMMS_TCTL REGISTER(COMMS_BASE + 0x7C)
#define TCTL_READY 0x80000000u

typedef struct {
    uint32_t key, payload;
} ndtc_packet;

typedef struct {
    uint32_t count;
    ndtc_packet packets[];
} ndtc_queue;

static inline void ndtc_send_packet(uint32_t key, uint32_t payload)
{
    while (!(COMMS_TCTL & TCTL_READY)) {}
    COMMS_PAYLOAD = payload;
    COMMS_KEY = key;
}

#endif
