"""`Result`, and the text, data frames and plots that are made from interval tables."""
