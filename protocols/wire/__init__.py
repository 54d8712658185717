"""Pickle over TCP, made safe: frames, mutual TLS and enrolment."""
