"""A microcontroller board: on the emulator, or real and behind a serial port."""
