"""SCPI instruments through pyvisa. Tested against emulators only."""
