"""Templates of the voltage detector."""
