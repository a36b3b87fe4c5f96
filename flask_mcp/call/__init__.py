"""One call: an `Invocation` goes in, through a list of steps, and an `Outcome` comes out."""
