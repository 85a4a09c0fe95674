"""One module per file format. Readers give `Fields`, and raise `ValueError` for a bad file."""
