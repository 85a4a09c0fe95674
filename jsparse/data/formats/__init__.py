"""One module per file format. Readers give `Attributes`, and raise `ValueError` for a bad file."""
