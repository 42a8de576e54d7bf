"""The node agent: it runs moved probes, asks for slots and stops containers."""
