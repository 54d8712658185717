"""`fedrig node`: an edge that its owner starts, and what that person is shown."""
