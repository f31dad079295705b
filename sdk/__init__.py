"""What users import into their agents."""
