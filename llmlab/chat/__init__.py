"""Single replies, streams and conversations."""
