"""Check what users pass in. Each rule is here once, and nothing below the store checks again."""
