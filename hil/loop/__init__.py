"""The schedule and the step, free of I/O. Both runners drive these same kernels."""
