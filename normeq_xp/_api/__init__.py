"""The public functions and results: arguments in, a result out."""
