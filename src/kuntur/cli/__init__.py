"""The commands. Each is a thin shell over `kuntur.client`, and imports only what it uses."""
