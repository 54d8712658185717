"""For people who attend a run: its lobby, its pace, and what they are told as it goes."""
