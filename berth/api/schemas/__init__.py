"""marshmallow schemas for what people write. Each check returns every problem, as `path: cause`."""
