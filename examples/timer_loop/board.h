/* What main.c needs from a board. board_mps2.c supplies it for QEMU; write these for your own. */
#ifndef BOARD_H
#define BOARD_H

#include "decoder_voltage.h"

/* From now on, a timer interrupt calls on_sample_timer DECODER_SAMPLE_HZ times a second. */
void board_start_timer(void);
void on_sample_timer(void);

/* The converter's latest count on each channel, unfiltered. */
void board_read_frame(int16_t frame[DECODER_CHANNELS]);

/* Returns once an interrupt has set `*flag`. */
void board_sleep_until(const volatile int *flag);

void board_drive(const float outputs[DECODER_OUTPUTS]);
void board_stop(const char *why);

#endif
