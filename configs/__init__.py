"""The shipped YAML files."""
