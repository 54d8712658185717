"""What differential privacy needs of a table: its patients, and figures from noisy counts."""
