"""Sends recorded turns to a registered agent and compares the answers."""
