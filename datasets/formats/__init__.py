"""File formats: from a file, as it was saved, to named columns of cells."""
