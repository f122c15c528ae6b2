"""What the controller, the benches and the log agree on: config, records and the bench protocol."""
