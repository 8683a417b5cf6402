"""From a table of stimuli to texts, and from their words' surprisals to a table of results."""
