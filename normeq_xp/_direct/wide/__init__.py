"""Problems with more columns than rows, solved through the matrix of their rows."""
