"""gptkern and other runtimes on the same jobs, with accuracy beside speed."""
