"""fedrig's version. The nodes of a run must all have the same one."""

VERSION = "0.1.0.dev0"
