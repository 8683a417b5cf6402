"""What every subject uses: checks of arguments, errors, files and safe printing."""
