"""Drivers for physical benches."""
