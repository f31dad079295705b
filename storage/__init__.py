"""The store interface and its engines. All SQL lives here."""
