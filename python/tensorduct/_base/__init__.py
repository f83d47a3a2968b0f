"""What all other folders use: errors, settings, late imports, and the collecting of garbage."""
