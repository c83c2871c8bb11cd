"""The only way out of a sandbox: which hosts are allowed, and the proxy that admits them."""
