"""Files in, a Population out: one module per format."""

from popfield.readers.writing import write_table

__all__ = ["write_table"]
