"""The places where a command can run: the host, bubblewrap or a container."""
