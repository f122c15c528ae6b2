"""Instruments and an MQTT device on loopback, with the simulator behind them."""
