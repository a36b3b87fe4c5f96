"""The one pipeline: authorise, validate, begin, run, encode, commit, log."""
