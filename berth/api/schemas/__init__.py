"""marshmallow schemas for user input, generated from the structs. Each check returns all problems, as `path: cause`."""
