"""The library's operations with their gradients, on plain Vars and row tables. They make up the native backend."""
