"""Reads each framework's attributes into facts and messages."""
