"""What every layer needs: errors, notices, files and quantities."""
