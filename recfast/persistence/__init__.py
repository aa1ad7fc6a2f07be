"""The saved-model format: container, schema, codec and migrations. See docs/saved-models.md."""
