"""The .proto contracts and their generated code. Regenerate with proto/generate."""
