"""Reports: one HTML page that needs no network, for runs, studies and reproductions."""
