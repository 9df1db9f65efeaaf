"""Errors, caches, threads, crash reports and process setup."""
