"""The mesh topology: edges that exchange models with their neighbours, without a server."""
