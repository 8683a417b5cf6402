"""What is built on the library: the command line, its inputs, studies, corpora and training."""
