"""Many runs as one dataset."""
