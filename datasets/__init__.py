"""Tables: reading, built-in data, encoding, splitting and dealing to edges."""
