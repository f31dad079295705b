"""What users do with stored data."""
