"""The certificate file and its checker. It imports only python-flint and the standard library."""
