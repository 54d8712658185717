"""What each kind of report says: on a run, a study, one site, or several of them."""
