"""Understanding a table: what its cells mean, and which part each column plays."""
