"""A folder with a `params.yaml`, and what lies in it."""
