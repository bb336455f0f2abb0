"""Files in, a Population out: one module per format."""

from popfield.readers.dispatch import read
from popfield.readers.nifti import fmri_lines, fmri_settings, spiral
from popfield.readers.physionet import ecg_windows
from popfield.readers.writing import write_table

__all__ = ["ecg_windows", "fmri_lines", "fmri_settings", "read", "spiral", "write_table"]
