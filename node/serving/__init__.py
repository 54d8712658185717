"""Answering prediction requests, and measuring how long the answers take."""
