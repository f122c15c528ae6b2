"""Simulated benches."""
