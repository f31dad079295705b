"""Configuration, the component registry and the pipelines."""
