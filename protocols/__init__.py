"""What nodes and the coordinator agree on: settings, messages, the wire and topologies."""
