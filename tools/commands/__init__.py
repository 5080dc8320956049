"""The commands. Each parses, calls the library and prints, and imports only what it uses."""
